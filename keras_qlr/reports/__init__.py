"""Words and pictures for policies, runs and searches. No Keras."""
