import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_qlr import PolicyError, Rule, RulePolicy, TablePolicy, load_policy
from keras_qlr.control.policy_file import MAX_BYTES, from_json, shipped_names, to_json
from keras_qlr.files import replacing

TABLE = TablePolicy(
    [{"speed": (None, 0.1)}, {"speed": (0.1, None)}], np.eye(9)[:2].tolist(), [3, 4]
)
RULES = RulePolicy(
    [Rule({"val_excess": (0.05, None)}, "undo and x0.1"), Rule({"moved": (None, 0.01)}, "x10")]
)


@pytest.mark.parametrize("policy", [TABLE, RULES, RulePolicy((), None)])
def test_saving_and_loading_gives_the_same_policy(policy, tmp_path):
    policy.save(tmp_path / "p.json")
    assert load_policy(tmp_path / "p.json") == policy
    assert [path.name for path in tmp_path.iterdir()] == ["p.json"]


def test_rules_print_as_sentences():
    assert str(RULES).splitlines() == [
        "1. if validation loss is 5% above its best    then undo and x0.1",
        "2. if weights moved less than 1%              then x10",
        "otherwise keep",
    ]


@pytest.mark.parametrize("name", shipped_names())
def test_shipped_policies_say_how_they_were_made(name):
    assert load_policy(name).provenance["command"].startswith("python ")


def test_shipped_policies_are_of_the_promised_kinds():
    assert isinstance(load_policy("default"), TablePolicy)
    assert not load_policy("loss-only").reads_weights
    assert len(load_policy("rules").rules) <= 10


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 1', '"format_version": 2', "format_version: is 2.*upgrade"),
        ('"kind": "table"', '"kind": "tree"', "kind: must be"),
        ('"states"', '"rows"', "states: missing"),
        ("[1.0, 0.0,", "[NaN, 0.0,", r"states\[0\].values: expected a finite number"),
        ("[1.0, 0.0,", "[1e999, 0.0,", r"states\[0\].values: expected a finite number"),
        ("[1.0, 0.0,", "[", r"states\[0\].values: needs 9 numbers, got 7"),
        ('"speed": [0.1', '"pace": [0.1', r"states\[1\].when: unknown signal 'pace'"),
        ("[0.1, null]", "[0.1, 0.1]", r"states\[1\].when: speed needs"),
        ('"visits": 4', '"visits": 4, "visits": 5', "appears twice"),
        ('"provenance": {\n  }\n}', "", "not valid JSON"),
    ],
)
def test_a_bad_file_gets_an_error_naming_the_file_and_the_field(old, new, message, tmp_path):
    text = to_json(TABLE)
    assert old in text
    (tmp_path / "bad.json").write_text(text.replace(old, new))
    with pytest.raises(PolicyError, match=f"bad.json: .*{message}"):
        load_policy(tmp_path / "bad.json")


def test_an_unknown_name_lists_the_shipped_policies():
    with pytest.raises(PolicyError, match=r"defualt: .*default, .*loss-only"):
        load_policy("defualt")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_by_a_windows_editor_loads(encoding, tmp_path):
    (tmp_path / "p.json").write_text(to_json(RULES), encoding, newline="\r\n")
    assert load_policy(tmp_path / "p.json") == RULES


@pytest.mark.parametrize(
    ("text", "message"),
    [(" " * (MAX_BYTES + 1), "limit"), ("[" * 10**5, "JSON")],
    ids=["large", "deep"],
)
def test_outsize_files_are_refused(text, message, tmp_path):
    (tmp_path / "p.json").write_text(text)
    with pytest.raises(PolicyError, match=message):
        load_policy(tmp_path / "p.json")


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "p.json").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "p.json") as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=2)
    ),
    max_leaves=4,
)


@settings(max_examples=400)
@given(st.sampled_from([TABLE, RULES]), st.data())
def test_a_mutated_file_loads_or_gives_a_policy_error(policy, data):
    node = document = json.loads(to_json(policy))
    while True:
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        if not (isinstance(node[key], dict | list) and node[key] and data.draw(st.integers(0, 3))):
            break
        node = node[key]
    if data.draw(st.booleans()):
        node[key] = data.draw(values)
    else:
        del node[key]
    try:
        loaded = from_json(json.dumps(document))
    except PolicyError:
        return
    assert from_json(to_json(loaded)) == loaded
    assert str(loaded)
