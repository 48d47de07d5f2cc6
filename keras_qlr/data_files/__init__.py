"""Users' data files as numeric arrays. No Keras, so that bad input is reported quickly."""
