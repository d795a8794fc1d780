"""Hypothesis generators. Verification and refinement treat the hypotheses of all generators alike."""
