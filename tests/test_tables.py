import numpy as np
import pytest

from keras_qlr.cli import tables
from keras_qlr.cli.tables import read_dataset
from keras_qlr.tasks.uci import load_uci

ROWS = [
    [
        f"{i * 1.25:.2f}",
        "" if i == 3 else str(i % 7),
        ("café", "thé")[i % 2],
        ("no", "yes")[i % 3 == 0],
    ]
    for i in range(60)
]
CLEAN = "\n".join(",".join(row) for row in [["size", "count", "drink", "label"], *ROWS]) + "\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, target="label", **options):
        (tmp_path / "t.csv").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return read_dataset(str(tmp_path / "t.csv"), target, **options)

    return read


def test_a_clean_table(read):
    data = read(CLEAN)
    np.testing.assert_equal(data.x[2:4], [[2.5, 2, 1, 0], [3.75, np.nan, 0, 1]])
    assert data.y[:4].tolist() == [1, 0, 0, 1]
    assert str(data) == "t.csv: 60 rows of 4 inputs, taken as classification into 2 classes"
    assert str(read(CLEAN, "size")).endswith("regression")
    assert read(CLEAN, "count", task="regression").classes == 0


SAVED = {
    "semicolons and decimal commas": EUROPEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "question marks": CLEAN.replace(",,", ",?,"),
    "blank rows": CLEAN.replace("\n2.50", "\n\n,,,\n2.50") + "\n\n",
    "title": "Drinks, by size\n\n" + CLEAN,
    "padded title": "Label;;;\n" + EUROPEAN,
    "letter case": CLEAN.replace("label", " LABEL "),
    "decomposed accents": CLEAN.replace("é", "e\u0301", 9),
    "spaces": CLEAN.replace(",", " , "),
    "row numbers": "\n".join(f"{i or ''},{line}" for i, line in enumerate(CLEAN.splitlines())),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it_reads_as_the_clean_one(form, read):
    assert read(SAVED[form]).digest() == read(CLEAN).digest()


THOUSANDS = "a;label\n" + "".join(f"1.{100 + i};{i % 2}\n" for i in range(60))
REFUSED = {
    "no column is named 'label'; the columns are size, count, drink, tag": EUROPEAN.replace(
        "label", "tag"
    ),
    "only one class": CLEAN.replace("yes", "no"),
    "has 9 rows": "\n".join(CLEAN.splitlines()[:10]),
    "line 4: '2.5o' in column 'size' is not a number": CLEAN.replace("\n2.50", "\n2.5o"),
    "mixes decimal points": EUROPEAN.replace("\n2,50", "\n2.50"),
    "1.100 could have a decimal mark or a thousands mark": THOUSANDS,
    "2 columns are named": CLEAN.replace("drink", "Label"),
    "not utf-8 text": CLEAN.encode("cp1252"),
    "found no columns": "",
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_doubtful_table_is_refused_with_the_cause(message, read):
    with pytest.raises(ValueError, match=f"t.csv: .*{message}"):
        read(REFUSED[message])


def test_options_settle_what_is_ambiguous(read):
    assert read(THOUSANDS, decimal=",").x[0, 0] == 1100
    assert read(THOUSANDS, decimal=".").x[0, 0] == pytest.approx(1.1)
    assert read(CLEAN.encode("cp1252"), encoding="cp1252").digest() == read(CLEAN).digest()


def test_accountants_negatives(read):
    text = CLEAN.replace("\n1.25", "\n(1.25)").replace("\n2.50", "\n2.50-")
    assert read(text).x[1:3, 0].tolist() == [-1.25, -2.5]


def test_too_many_rows_are_refused(read, monkeypatch):
    monkeypatch.setattr(tables, "MAX_ROWS", 20)
    with pytest.raises(ValueError, match="limit of 20 rows"):
        read(CLEAN)


def test_arrays_load_but_pickles_do_not(tmp_path):
    np.savez(tmp_path / "a.npz", X=np.ones((60, 2, 3)), y=np.arange(60) % 3)
    assert "2 x 3 inputs, taken as classification into 3" in str(
        read_dataset(str(tmp_path / "a.npz"))
    )
    np.savez(tmp_path / "b.npz", x=np.full(60, None), y=np.arange(60))
    with pytest.raises(ValueError, match="allow_pickle"):
        read_dataset(str(tmp_path / "b.npz"))


@pytest.mark.parametrize(
    ("name", "shape", "missing"),
    [("pima", (768, 8), 652), ("breast-cancer", (699, 9), 16), ("ionosphere", (351, 34), 0)],
)
def test_the_uci_sets(name, shape, missing):
    x, y = load_uci(name)
    assert (x.shape, np.isnan(x).sum(), set(y)) == (shape, missing, {0, 1})
