"""The generative PyMC model, and the coordinates that it is sampled in."""
