"""Scoring of hypotheses, selection of one, checks on it, and classification of the result."""
