"""A policy's settings as a Markdown table."""

from keras_qlr.policy.policies import Policy
from keras_qlr.policy.settings import SETTINGS

__all__ = ["settings_table"]


def settings_table(policy: Policy) -> str:
    lines = ["| Setting | Value | Range | Meaning |", "|---|---|---|---|"]
    for name, value in policy.settings.items():
        known = SETTINGS[name]
        lines.append(
            f"| `{name}` | {value:g} | {known.low:g} to {known.high:g} | {known.meaning} |"
        )
    return "\n".join(lines)
