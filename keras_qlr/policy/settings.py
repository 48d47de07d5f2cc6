"""The settings that a policy carries: all that the controller's parts declare."""

from collections.abc import Mapping

import keras_qlr.guards
import keras_qlr.observation.envelope  # noqa: F401  Importing a part declares its settings.
from keras_qlr.observation.parts import SETTINGS

__all__ = ["NO_OPENING", "OPENING_SPEEDS", "SETTINGS", "check_setting", "complete", "scale_opening"]

OPENING_SPEEDS = ("opening.fresh", "opening.pretrained")
NO_OPENING = dict.fromkeys(OPENING_SPEEDS, 0.0)


def check_setting(name: str, value: float) -> float:
    if name not in SETTINGS:
        raise ValueError(f"unknown setting {name!r:.40}")
    known = SETTINGS[name]
    if not known.low <= value <= known.high:
        raise ValueError(f"{name} must be from {known.low:g} to {known.high:g}, got {value!r}")
    return float(value)


def complete(given: Mapping[str, float]) -> dict[str, float]:
    """The given settings, checked, and the defaults of the others."""
    defaults = {name: setting.default for name, setting in sorted(SETTINGS.items())}
    return defaults | {name: check_setting(name, value) for name, value in given.items()}


def scale_opening(settings: Mapping[str, float], factor: float) -> dict[str, float]:
    """The settings with both opening speeds times `factor`, to two digits."""
    return {
        **settings,
        **{name: float(f"{settings[name] * factor:.2g}") for name in OPENING_SPEEDS},
    }
