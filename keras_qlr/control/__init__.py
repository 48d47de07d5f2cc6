"""The one controller, which joins the guards and a policy. No Keras."""
