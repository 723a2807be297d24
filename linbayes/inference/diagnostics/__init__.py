"""Whether to trust a fit: convergence, and the warnings about it."""
