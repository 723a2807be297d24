"""The saved file and its schema."""
