"""A policy's fields as JSON that people can read and compare."""

import json
from collections.abc import Mapping
from typing import Any

from keras_qlr.policy.schema import FORMAT_VERSION

__all__ = ["policy_text"]

_dump = json.JSONEncoder(allow_nan=False, default=float).encode


def policy_text(
    own: Mapping[str, Any], settings: Mapping[str, float], provenance: Mapping[str, Any]
) -> str:
    """One line for each state, rule, part's settings and entry of the provenance."""
    by_part: dict[str, dict[str, float]] = {}
    for name, value in settings.items():
        part, key = name.split(".")
        by_part.setdefault(part, {})[key] = value
    fields = {
        "format_version": FORMAT_VERSION,
        **own,
        "settings": by_part,
        "provenance": provenance,
    }
    return "{\n" + ",\n".join(f'  "{key}": {_lines(v)}' for key, v in fields.items()) + "\n}\n"


def _lines(value: Any) -> str:
    if isinstance(value, list):
        return "[" + ",".join(f"\n    {_dump(row)}" for row in value) + "\n  ]"
    if isinstance(value, Mapping):
        return "{" + ",".join(f"\n    {_dump(k)}: {_dump(v)}" for k, v in value.items()) + "\n  }"
    return _dump(value)
