"""Training data, the training loop, and export of the trained networks."""
