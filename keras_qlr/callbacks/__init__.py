"""The two callbacks, and their access to a live model."""
