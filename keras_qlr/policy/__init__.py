"""Tables and rules, and their files. No Keras."""
