"""Converts what callers pass, such as paths, scans and matrices, into the arrays that the core takes."""
