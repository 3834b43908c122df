"""Planning and execution of a run, locally or on a Dask cluster."""
