"""What is known of a run: its time, losses and weights, and the signals made of them."""
