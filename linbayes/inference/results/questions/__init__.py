"""Contrasts and slopes of a fit, and answers in the units of an untransformed response."""
