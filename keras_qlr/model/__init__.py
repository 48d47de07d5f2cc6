"""Reading from and writing to a Keras model.

On JAX the variables hold their values in the middle of `fit` only once a callback's `model`
property has been read, so callers read it first.
"""
