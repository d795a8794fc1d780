"""Filtered, centered and normalized point clouds. Takes arrays, and knows no files."""
