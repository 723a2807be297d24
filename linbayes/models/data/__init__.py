"""From tables to rows: reading, column checks, chunks, Dask, the summary and subsamples."""
