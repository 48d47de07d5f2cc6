"""Q-learning and cross-entropy search: runs in, policies out. No Keras."""
