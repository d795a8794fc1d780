"""Simulated scans of procedural scenes, with ground-truth transforms."""

SIMULATOR_VERSION = 1  # part of the training cache key: increment it whenever a seed produces different records
