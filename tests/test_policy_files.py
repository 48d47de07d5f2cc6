import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_qlr import PolicyError, Rule, RulePolicy, TablePolicy, load_policy
from keras_qlr.policy.actions import ACTIONS
from keras_qlr.policy.files import MAX_BYTES, from_json, shipped_names
from keras_qlr.policy.settings import NO_OPENING
from keras_qlr.storage.files import replacing

TABLE = TablePolicy(
    [{"speed": (None, 0.1)}, {"speed": (0.1, None)}], np.eye(9)[:2].tolist(), [3, 4]
)
RULES = RulePolicy(
    [Rule({"val_excess": (0.05, None)}, "undo and x0.1"), Rule({"moved": (None, 0.01)}, "x10")]
)


@pytest.mark.parametrize("policy", [TABLE, RULES, RulePolicy((), NO_OPENING)])
def test_saving_and_loading_gives_the_same_policy(policy, tmp_path):
    policy.save(tmp_path / "p.json")
    assert load_policy(tmp_path / "p.json") == policy
    assert [path.name for path in tmp_path.iterdir()] == ["p.json"]


def test_a_table_lists_its_own_actions():
    table = from_json(TablePolicy([{}], [[0.0, 1.0]], [1], actions=["keep", "x3"]).to_json())
    assert [ACTIONS[choice] for choice in table.choices] == ["x3"]


def test_a_file_need_only_name_the_settings_that_it_changes():
    text = (
        '{"format_version": 2, "kind": "rules", "rules": [], "settings": {"ceiling": {"rise": 2}}}'
    )
    assert from_json(text).settings == RulePolicy(()).settings | {"ceiling.rise": 2}


def test_a_rule_on_an_unknown_signal_is_refused():
    with pytest.raises(ValueError, match="unknown signal 'sped'"):
        Rule({"sped": (0, None)}, "x3")


def test_rules_print_as_sentences():
    assert str(RULES).splitlines() == [
        "1. if validation loss is 5% above its best, then undo and x0.1",
        "2. if weights moved less than 1%, then x10",
        "otherwise keep",
    ]


@pytest.mark.parametrize("name", shipped_names())
def test_shipped_policies_say_how_they_were_made(name):
    assert load_policy(name).provenance["command"].startswith("python ")


def test_shipped_policies_are_of_the_promised_kinds():
    assert isinstance(load_policy("default"), TablePolicy)
    assert not load_policy("loss-only").reads_weights
    assert isinstance(load_policy("rules"), RulePolicy)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 2', '"format_version": 3', "format_version: is 3.*upgrade"),
        ('"limit": 8.0', '"limit": 0.5', "settings: weight_jump.limit must be from 1 to 1000"),
        ('"limit": 8.0', '"limit": "8"', "settings.weight_jump.limit: expected a finite number"),
        ('"limit": 8.0', '"limt": 8', "settings: unknown setting 'weight_jump.limt'"),
        ('"x0.1"', '"x0.2"', "actions: unknown action 'x0.2'"),
        ('"x0.1"', '"x0.3"', "actions: .*none twice"),
        ('"visits": 4', '"visits": -4', r"states\[1\].visits: must not be negative"),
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
    text = TABLE.to_json()
    assert old in text
    (tmp_path / "bad.json").write_text(text.replace(old, new))
    with pytest.raises(PolicyError, match=f"bad.json: .*{message}"):
        load_policy(tmp_path / "bad.json")


def test_an_unknown_name_lists_the_shipped_policies():
    with pytest.raises(PolicyError, match=r"defualt: .*default, .*loss-only"):
        load_policy("defualt")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_by_a_windows_editor_loads(encoding, tmp_path):
    (tmp_path / "p.json").write_text(RULES.to_json(), encoding, newline="\r\n")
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
    node = document = json.loads(policy.to_json())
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
    assert from_json(loaded.to_json()) == loaded
    assert str(loaded)
