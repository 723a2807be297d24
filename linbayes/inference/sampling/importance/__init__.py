"""Samplers that score a whole pool of proposals by matrix products, and resample it."""
