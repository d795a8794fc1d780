"""Per-point signed deviation of an aligned scan from its reference."""
