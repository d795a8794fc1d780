"""Benchmarks on public datasets and on user-supplied pairs: datasets, protocols, metrics and baselines."""
