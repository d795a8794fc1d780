"""Keypoint detection on a single scan."""
