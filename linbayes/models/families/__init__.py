"""Likelihoods and priors: one module for each density."""
