"""Populations of real Keras models trained under a controller, and the workers that run them."""
