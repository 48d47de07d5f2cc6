"""Warning the user."""

import warnings

__all__ = ["warn"]


def warn(message: str) -> None:
    warnings.warn(f"keras_qlr: {message}", RuntimeWarning, stacklevel=2)
