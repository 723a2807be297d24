"""linbayes beside its peers. Run `python -m benchmarks`."""
