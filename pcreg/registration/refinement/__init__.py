"""ICP: one loop, and a residual function for each kind of data."""
