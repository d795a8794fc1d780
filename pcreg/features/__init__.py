"""Per-point descriptors of downsampled clouds, and correspondences between them."""
