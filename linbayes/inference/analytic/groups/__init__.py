"""Gaussian noise with group effects: the closed form, and exact draws."""
