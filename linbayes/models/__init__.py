"""What is assumed: likelihoods, priors, bases, tables and the regression that joins them."""
