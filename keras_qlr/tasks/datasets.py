"""The built-in mix's data, shaped to fit a given network. None of it needs a network connection.

Each function returns shuffled (x, y) with at most `rows` rows. With `held_out` it draws on tables,
classes of problem and text that learning never sees.
"""

import re
from functools import cache
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from sklearn.datasets import load_diabetes, load_digits

from keras_qlr.tasks.networks import IMAGE_SIDE, SEQUENCE_LENGTH, Network

__all__ = ["Data", "draw_data", "load_table"]

type Data = tuple[np.ndarray, np.ndarray]

_YES_OR_NO = ("binary", "brier", "dice")
# By (head, held out). Those in `_GENERATORS` are made anew each time.
_TABLES = {
    (
        "classes",
        False,
    ): "satellite yeast digits page-blocks vowel teacher teacher clusters clusters",
    ("classes", True): "segment vehicle teacher",
    ("binary", False): "satellite yeast digits contraceptive vowel wine-quality page-blocks "
    "fish-toxicity teacher teacher clusters clusters parity parity",
    ("binary", True): "segment vehicle german abalone teacher teacher parity",
    ("values", False): "wine-quality fish-toxicity concrete power-plant diabetes teacher teacher "
    "surface surface",
    ("values", True): "airfoil abalone teacher surface",
}


def draw_data(net: Network, rows: int, held_out: bool, rng: np.random.Generator) -> Data:
    if net.family == "segmenter":
        return _masks(rows, rng)
    if net.reads == "table":
        x, y = _table(net, rows, held_out, rng)
    elif net.reads == "image":
        x, y = _images(rows, held_out, rng)
    elif net.reads == "pairs":
        x, y = _ratings(net, rows, rng)
    elif net.reads == "words":
        x, y = _documents(net, rows, rng)
    else:
        x, y = _sequences(net, rows, held_out, rng)
    if net.head in _YES_OR_NO:
        levels, share = (
            np.unique(y),
            rng.uniform(*((0.08, 0.3) if net.head == "dice" else (0.2, 0.6))),
        )
        positive = rng.permutation(levels)[: max(round(len(levels) * share), 1)]
        few = len(levels) <= 11 and 0.04 < np.isin(y, positive).mean() < 0.96
        y = np.isin(y, positive) if few else y >= np.quantile(y[y > y.min()], 1 - share)
    if net.head in ("classes", "tokens"):
        return x, y.astype("int32") % (net.classes if net.head == "classes" else net.vocabulary)
    return x, y.astype("float32")[:, None]


@cache
def load_table(name: str) -> Data:
    if name in ("digits", "diabetes"):
        return (load_digits if name == "digits" else load_diabetes)(return_X_y=True)
    with np.load(Path(__file__).parent / "data/mix.npz") as tables:
        return tables[name][:, :-1], tables[name][:, -1]


def _teacher(net: Network, rows: int, rng: np.random.Generator) -> Data:
    inputs, hidden = rng.integers(3, net.inputs + 1), rng.choice([2, 8, 32])
    x = rng.normal(size=(rows, inputs)) * np.exp(rng.normal(0, 0.5, inputs))
    features = np.maximum(x @ rng.normal(size=(inputs, hidden)) + rng.normal(size=hidden), 0)
    scores = _standardise(features @ rng.normal(size=(hidden, net.classes)))
    scores += rng.normal(size=scores.shape) * 10 ** rng.uniform(-1.8, -0.1)
    return x, scores.argmax(axis=1) if net.head == "classes" else scores[:, 0] + 2


def _clusters(net: Network, rows: int, rng: np.random.Generator) -> Data:
    """Classes that barely overlap: a network soon fits them, and then grows overconfident."""
    inputs = int(rng.integers(4, net.inputs + 1))
    centres = rng.normal(size=(net.classes * rng.integers(1, 4), inputs))
    members = rng.integers(len(centres), size=rows)
    x = centres[members] + rng.normal(0, rng.uniform(0.12, 0.3) * inputs**0.5, (rows, inputs))
    return x @ (np.eye(inputs) + rng.normal(0, 0.3, (inputs, inputs))), members % net.classes


def _parity(net: Network, rows: int, rng: np.random.Generator) -> Data:
    """No input says anything alone, so the loss sits on a plateau before it falls."""
    x = rng.choice([-1.0, 1.0], (rows, net.inputs))
    return x, (x[:, : rng.integers(2, 4)].prod(axis=1) > 0) ^ (rng.random(rows) < 0.02)


def _surface(net: Network, rows: int, rng: np.random.Generator) -> Data:
    """A smooth function of a few inputs, without noise, which rewards a precise fit."""
    x = rng.uniform(-1, 1, (rows, rng.integers(1, 5)))
    waves = x @ rng.normal(0, rng.uniform(1, 3), (x.shape[1], 4)) + rng.uniform(0, 6, 4)
    return x, np.sin(waves) @ rng.normal(size=4)


_GENERATORS = {"teacher": _teacher, "clusters": _clusters, "parity": _parity, "surface": _surface}


def _table(net: Network, rows: int, held_out: bool, rng: np.random.Generator) -> Data:
    kind = "binary" if net.head in _YES_OR_NO else "classes" if net.head == "classes" else "values"
    name = rng.choice(_TABLES[kind, held_out].split())
    generate = _GENERATORS.get(name)
    x, y = generate(net, rows, rng) if generate else load_table(name)
    order = rng.permutation(len(x))[:rows]
    x, y = x[order][:, rng.permutation(x.shape[1])[: net.inputs]], y[order]

    scaling = rng.choice(["standard", "unit", "raw", "stretched"], p=[0.65, 0.15, 0.08, 0.12])
    if scaling == "unit":
        x = (x - x.min(axis=0)) / (np.ptp(x, axis=0) + 1e-9)
    elif scaling != "raw":
        x = _standardise(x) * (10 ** rng.uniform(-1.5, 1.5) if scaling == "stretched" else 1)
    # Spare inputs carry blends of two columns.
    spare = net.inputs - x.shape[1]
    left, right = rng.integers(x.shape[1], size=(2, spare))
    x = np.hstack([x, 0.7 * x[:, left] + rng.uniform(-0.7, 0.7, spare) * x[:, right]])
    if kind == "values" and rng.random() < 0.6:
        y = _standardise(y) * (10 ** rng.uniform(-2, 3) if rng.random() < 0.3 else 1)
    return x.astype("float32"), y


def _standardise(x: np.ndarray) -> np.ndarray:
    return (x - x.mean(axis=0)) / (x.std(axis=0) + 1e-9)


def _images(rows: int, held_out: bool, rng: np.random.Generator) -> Data:
    """Shifted, noisy digits, or blends of random patterns."""
    if held_out or rng.random() < 0.3:
        y = rng.integers(10, size=rows)
        patterns = rng.normal(size=(10, 3, 9, 9))
        patterns = (patterns[..., 1:, 1:] + patterns[..., :-1, 1:] + patterns[..., 1:, :-1]) / 5
        small = np.einsum("nk,nkij->nij", rng.dirichlet([0.7] * 3, rows), patterns[y]) + 0.3
    else:
        digits, labels = load_table("digits")
        order = np.resize(rng.permutation(len(digits)), rows)
        small, y = digits[order].reshape(-1, 8, 8) / 16, labels[order]
    x = rng.normal(0, rng.uniform(0.02, 0.22), (rows, IMAGE_SIDE, IMAGE_SIDE))
    down, across = rng.integers(rng.integers(1, IMAGE_SIDE - 6), size=(2, rows, 1, 1))
    x[np.arange(rows)[:, None, None], down + np.arange(8)[:, None], across + np.arange(8)] += small
    return (x[..., None] * rng.choice([1, 1, 1, 1, 3, 255])).astype("float32"), y


def _masks(rows: int, rng: np.random.Generator) -> Data:
    """A bright square in noise, and where it is."""
    corners, side = rng.integers(IMAGE_SIDE - 1, size=(2, rows, 1, 1)), rng.integers(2, 5)
    down, across = np.mgrid[:IMAGE_SIDE, :IMAGE_SIDE][:, None] - corners
    mask = (np.minimum(down, across) >= 0) & (np.maximum(down, across) < side)
    x = mask + rng.normal(rng.choice([0, 1]), rng.uniform(0.3, 0.7), mask.shape)
    return x[..., None].astype("float32"), mask[..., None].astype("float32")


@cache
def _text(held_out: bool) -> np.ndarray:
    """Letters and punctuation of the language reference that comes with Python."""
    text = re.sub(r"[^a-z.,()\"]+", " ", " ".join(topics[k] for k in sorted(topics)).lower())
    letters = np.unique(np.frombuffer(text.encode(), "uint8"), return_inverse=True)[1]
    cut = len(letters) * 3 // 4
    return letters[cut:] if held_out else letters[:cut]


def _sequences(net: Network, rows: int, held_out: bool, rng: np.random.Generator) -> Data:
    """The next letter of a text, the kind of a DNA junction, or a fact about two positions."""
    if net.head == "tokens":
        text = _text(held_out)
        starts = rng.integers(len(text) - SEQUENCE_LENGTH, size=(rows, 1))
        spans = text[starts + np.arange(SEQUENCE_LENGTH + 1)]
        return spans[:, :-1].astype("int32"), spans[:, 1:]
    if not held_out and rng.random() < 0.5:
        bases, y = load_table("splice")
        order, start = rng.permutation(len(y))[:rows], rng.integers(22, 27)
        return bases[order, start : start + SEQUENCE_LENGTH].astype("int32"), y[order]
    tokens = rng.integers(4, net.vocabulary // 2)
    x = rng.integers(tokens, size=(rows, SEQUENCE_LENGTH), dtype="int32")
    scores = sum(rng.normal(size=(tokens, 10))[x[:, i]] for i in rng.choice(SEQUENCE_LENGTH, 2))
    return x, (scores + rng.gumbel(size=(rows, 10)) * rng.uniform(0.05, 0.6)).argmax(axis=1)


def _documents(net: Network, rows: int, rng: np.random.Generator) -> Data:
    """Bags of words with Zipf frequencies, each word with a leaning to some classes."""
    words = net.vocabulary
    frequency = 1 / (np.arange(words) + 5)
    x = rng.choice(words, (rows, SEQUENCE_LENGTH), p=frequency / frequency.sum()).astype("int32")
    scores = (rng.normal(size=(words, 2 if net.head == "binary" else 10)) ** 3)[x].sum(axis=1)
    return x, (scores + rng.gumbel(size=scores.shape) * rng.uniform(0.3, 2.5)).argmax(axis=1)


def _ratings(net: Network, rows: int, rng: np.random.Generator) -> Data:
    half = net.vocabulary // 2
    x = (rng.integers(half, size=(rows, 2)) + np.array([0, half])).astype("int32")
    tastes = rng.normal(0.4, 0.7, (2 * half, rng.integers(1, 5)))
    return x, 3 + tastes[x].prod(axis=1).sum(axis=1) + rng.normal(0, rng.uniform(0.2, 0.8), rows)
