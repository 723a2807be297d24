"""All that relies on numba's internals, and the linear algebra of compiled code."""
