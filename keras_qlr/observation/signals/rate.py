"""What has been done to the rate."""

import numpy as np

from keras_qlr.observation.signals.signal import signal
from keras_qlr.observation.view import View


@signal(
    "the base rate over its start",
    "number",
    (0.01, 0.03, 0.08, 0.2, 0.45, 0.8, 1.3, 2.2, 4, 8, 20, 50),
)
def gain(view: View) -> np.ndarray:
    return view.base / view.opening.anchor


@signal("the last factor", "number", (0.2, 0.8, 1.2, 5))
def last_factor(view: View) -> np.ndarray:
    return view.last_factor


@signal("the base rate over a fine-tuner's own", "number", (0.01, 0.3, 0.7, 1.5, 3, 10), True)
def over_users_rate(view: View) -> np.ndarray:
    """0 for a new model, whose run should not depend on the rate that it was compiled with."""
    return view.base / view.opening.users_base * (view.profile.pretrained or view.profile.unsure)
