"""Transforms, nearest-neighbor search, normals, sampling and point-to-mesh distances, on NumPy arrays."""
