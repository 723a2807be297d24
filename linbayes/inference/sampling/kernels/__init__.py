"""The compiled Markov moves."""
