"""Say in plain words what a policy does, how it was learned and how it scored."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from keras_qlr.policy.files import load_policy
from keras_qlr.reports.settings import settings_table
from keras_qlr.reports.summary import explain


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m keras_qlr.explain", description=__doc__)
    parser.add_argument("policy", help="a shipped policy's name, or a policy file")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the policy")
    parser.add_argument("--settings", action="store_true", help="list its settings instead")
    args = parser.parse_args(argv)
    try:
        policy = load_policy(args.policy)
        print(settings_table(policy) if args.settings else explain(policy))
        if args.plot:
            from keras_qlr.reports import plots

            plots.check_picture_path(args.plot)
            plots.save(plots.plot_policy(policy), args.plot)
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        return 0
    except (ValueError, OSError, ImportError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0
