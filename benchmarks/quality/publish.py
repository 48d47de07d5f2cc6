"""Puts the stored results in the README and the docs."""

import re
from collections.abc import Mapping
from pathlib import Path

from .report import tables
from .store import Store

ROOT = Path(__file__).parent.parent.parent
PAGES = (ROOT / "README.md", ROOT / "docs/benchmark.md")
PLOT = ROOT / "docs/images/loss-ratio.png"
_BLOCK = re.compile(r"(<!-- benchmark: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)


def filled(page: str, blocks: Mapping[str, str]) -> str:
    """The page with each named table between ``<!-- benchmark: name -->`` and ``<!-- end -->``."""
    return _BLOCK.sub(lambda at: f"{at[1]}{blocks.get(at[2], 'Not measured.')}\n{at[3]}", page)


def publish() -> list[Path]:
    """Rewrite the pages' tables and the plot, and return their paths."""
    from .plot import save_plot

    blocks = tables(Store())
    for path in PAGES:
        path.write_text(filled(path.read_text(), blocks))
    save_plot(Store(), PLOT)
    return [*PAGES, PLOT]
