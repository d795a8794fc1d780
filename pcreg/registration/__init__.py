"""The registration core: from a normalized pair of clouds to a transform and a verdict. Start at `pipeline.py`."""
