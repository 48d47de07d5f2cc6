"""Writing files safely, and checkpoints. No Keras."""
