"""Exact posterior draws for every likelihood and prior."""
