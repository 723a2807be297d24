"""The scales with the coefficients integrated out: their density, and its highest peak."""
