"""Group effects: their cross-products, and the priors on their covariances."""
