"""Gibbs sampling with group effects, for rows in memory."""
