"""Batch registration in local processes or on a Dask cluster, with a journal from which a run resumes."""
