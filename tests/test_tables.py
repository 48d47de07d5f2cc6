import gzip
import io
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from keras_qlr.data_files import limits
from keras_qlr.data_files.datasets import read_dataset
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
    "total row": CLEAN + "2212.50,171,,Total\n",
    "total row in any language": CLEAN + "2212.50,171,Summe,alle\n",
    "average in a column of numbers": CLEAN + "Average,2.9,,yes\n",
    "repeated header": CLEAN.replace("\n2.50", "\nsize,count,drink,label\n2.50"),
    "footer": CLEAN + "\nExported in 2020\n",
    "euros": re.sub(r"(,\d\d);", r"\1 €;", EUROPEAN),
    "percent": re.sub(r"(,\d\d);", r"\1%;", EUROPEAN),
    "row numbers": "\n".join(f"{i or ''},{line}" for i, line in enumerate(CLEAN.splitlines())),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it_reads_as_the_clean_one(form, read):
    assert read(SAVED[form]).digest() == read(CLEAN).digest()


THOUSANDS = "a;label\n" + "".join(f"1.{100 + i};{i % 2}\n" for i in range(60))
REFUSED = {
    "no column is named 'label'; the columns are 'size', 'count', 'drink', 'tag'": EUROPEAN.replace(
        "label", "tag"
    ),
    "only one class": CLEAN.replace("yes", "no"),
    "has 9 rows": "\n".join(CLEAN.splitlines()[:10]),
    "line 4: '2.5o' in column 'size' is not a number": CLEAN.replace("\n2.50", "\n2.5o"),
    "mixes decimal points": EUROPEAN.replace("\n2,50", "\n2.50"),
    "line 2: 1.100 could have a decimal mark or a thousands mark": THOUSANDS,
    "line 2: 1.100 € could have": re.sub(r"(\d);", r"\1 €;", THOUSANDS),
    "1.100 could have": THOUSANDS.replace(";", "\t"),
    "line 3: a quote opens a cell": CLEAN.replace("thé", '"big', 1).replace(",café,yes", ',5",yes'),
    "line 4: has more cells than the header": CLEAN.replace("\n2.50", "\n2,50"),
    "line 5: the classes 'Yes' and 'yes' differ": CLEAN.replace("yes", "Yes", 1),
    "2 columns are named": CLEAN.replace("drink", "Label"),
    "not utf-8 text": CLEAN.encode("cp1252"),
    "name its encoding": CLEAN.replace("é", "e").encode("utf-16-le"),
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


@pytest.mark.parametrize(("labels", "count"), [("aAbB", 4), ("+-", 2), (["spam", "label"], 2)])
def test_labels_that_look_like_something_else_are_classes(labels, count, read):
    lines = [f"{i},{i % 7},{labels[i // 20 % count]}" for i in range(80)]
    data = read("\n".join([",a,label", *lines]))
    assert (data.x.shape, data.classes) == ((80, 1), count)


def test_a_quoted_cell_may_run_over_lines(read):
    assert read(CLEAN.replace("café", '"café,\nau lait"')).digest() == read(CLEAN).digest()


@pytest.mark.parametrize("name", ["t.parquet", "t.xlsx", "t.csv.gz"])
def test_other_formats_read_as_the_text_does(name, read, tmp_path):
    table, path = pd.read_csv(io.StringIO(CLEAN)), tmp_path / name
    write = {"t.parquet": table.to_parquet, "t.xlsx": table.to_excel}.get(name, table.to_csv)
    write(path)
    assert read_dataset(str(path), "label").digest() == read(CLEAN).digest()
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ValueError, match=name):
        read_dataset(str(path), "label")


def test_a_small_archive_of_too_much_text_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 1000)
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    with pytest.raises(ValueError, match="over the limit"):
        read_dataset(str(tmp_path / "t.csv.gz"), "label")


def test_what_was_read_is_printed(read, capsys):
    read(CLEAN + "2212.50,171,,Total\n")
    assert capsys.readouterr().out.splitlines() == [
        "Left out line 62, which sums up the others.",
        "Read 60 rows, from line 2 to 61. Inputs: 'size', 'count', 'drink' (2 categories).",
        "Target 'label': 'no' (40 rows), 'yes' (20 rows).",
    ]


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.integers(-(10**6), 10**6), min_size=1, max_size=8),
    st.sampled_from([",.", ".,", " ,", "'."]),
    st.sampled_from(["{}", "{} €", "${}", "{}%"]),
    st.sampled_from(";\t|"),
)
def test_numbers_survive_any_way_of_writing_them(read, cents, marks, unit, delimiter):
    values = np.resize(cents, 60) / 100
    texts = (unit.format(f"{v:,.2f}".translate(str.maketrans(",.", marks))) for v in values)
    lines = [f"a{delimiter}label", *(f"{t}{delimiter}{i % 2}" for i, t in enumerate(texts))]
    np.testing.assert_allclose(read("\n".join(lines)).x[:, 0], values, rtol=1e-6)


def test_accountants_negatives(read):
    text = CLEAN.replace("\n1.25", "\n(1.25)").replace("\n2.50", "\n2.50-")
    assert read(text).x[1:3, 0].tolist() == [-1.25, -2.5]


def test_too_many_rows_are_refused(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 20)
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
