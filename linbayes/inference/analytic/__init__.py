"""Closed forms for Gaussian noise with a flat or normal prior, all from one decomposition."""
