import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from epls.experiments.config_loading import build_config, load_config
from epls.utility.config import layers, syntax
from epls.utility.config.syntax import parse_json5
from epls.utility.runtime.errors import InputError


@pytest.fixture
def load_text(tmp_path):
    def write_and_load(text):
        (tmp_path / "config.json").write_text(text, encoding="utf-8")
        return load_config(tmp_path / "config.json")

    return write_and_load


def parse_argument(text):
    return load_config(assignments=[f"game_arguments.x={text}"]).game_arguments["x"]


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.text("ab \n\t\"'é#/*“,}"),
        lambda values: st.lists(values) | st.dictionaries(st.text("ab:#"), values),
        max_leaves=10,
    ),
    st.booleans(),
)
def test_json_round_trips(value, ensure_ascii):
    assert parse_json5(json.dumps(value, indent=1, ensure_ascii=ensure_ascii)) == value


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("FALSE", False),
        ("True", True),
        ("None", None),
        ("1_000", 1000),
        ("-.5", -0.5),
        ("+0x1F", 31),
        ("1e3", 1000),
        ("(3,4)", [3, 4]),
        ("(3,)", [3]),
        ("{'a': [TRUE, 2.5,], b: None}", {"a": [True, 2.5], "b": None}),
        (r'"SF\nFG"', "SF\nFG"),
        ('"no"', "no"),
        ("“9,81”", "9,81"),
        ("4x4", "4x4"),
        ("none", "none"),
        ("#ff0000", "#ff0000"),
        ("1#2", "1#2"),
        ("https://example.org/a", "https://example.org/a"),
        (r"\\nas\share", r"\\nas\share"),
    ],
)
def test_assigned_game_argument_is_parsed_as_meant(text, expected):
    assert repr(parse_argument(text)) == repr(expected)


@pytest.mark.parametrize(
    "text",
    ["no", "Off", "9,81", "1 000", "007", "50%", "\u22121", "inf", "", "[1,2", "1,2]", "(3)", '"a'],
)
def test_malformed_game_argument_is_rejected_by_name(text):
    with pytest.raises(InputError, match=r"game_arguments\.x"):
        parse_argument(text)


@pytest.mark.parametrize("text", ["no", "TRUE", "1_000", "9,81", "[draft]", "(1)"])
def test_assigned_text_setting_is_not_parsed(text):
    assert load_config(assignments=[f"experiment_name={text}"]).experiment_name == text


@pytest.mark.parametrize(
    "text",
    [
        '{"test_suite.trials": 100, "planning.rolling_horizon.horizon": 3}',
        '{"test_suite.trials": 100, "planning": {"rolling_horizon.horizon": 3}, "test_suite": {}}',
        '{test_suite.trials: 100, "planning.rolling_horizon": {"horizon": 3}}',
        '```json\n{"test_suite.trials": 100, "planning.rolling_horizon.horizon": 3}\n```',
        "# it's [a comment\n{“test_suite”: {\u2018trials\u2019: 100},\u00a0# another\r"
        '"planning": {"rolling_horizon": {"horizon": 3}}}',
    ],
)
def test_file_variants_equal_nested_form(load_text, text):
    expected = load_config(
        assignments=["test_suite.trials=100", "planning.rolling_horizon.horizon=3"]
    )
    assert load_text(text) == expected


@pytest.mark.parametrize("name", [" rmhc ", "\uff32\uff2d\uff28\uff23"])
def test_padded_or_full_width_choice_is_normalized(load_text, name):
    config = load_text(json.dumps({"planning.planning_agent": name}))
    assert config.planning.planning_agent == "RMHC"


def test_overrides_take_dotted_keys_inside_a_block():
    config = build_config({"iterative_trainer": {"encoder.max_shift": 7}})
    assert config.iterative_trainer.encoder.max_shift == 7


def test_dotted_keys_inside_dict_valued_settings_are_data(load_text):
    space = {"planning.rolling_horizon.horizon": [2, 3]}
    values = {
        "game_arguments.c": 2,
        "game_arguments": {"a.b": 1},
        "ntbea_tuning.search_space": space,
        "exploration.blind_probability": 0.7,
    }
    config = load_text(json.dumps(values))
    assert config.game_arguments == {"a.b": 1, "c": 2}
    assert config.ntbea_tuning.search_space == space
    assert config.exploration.open_loop_probability == 0.7


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"test_suite.trials": 1, "test_suite": {"trials": 1}}', 'key "test_suite.trials"'),
        ('{"game_arguments.a": 1, "game_arguments": {"a": 2}}', 'key "game_arguments.a"'),
        ('{"test_suite.trials": 1, "test_suite": 2}', 'Duplicate key "test_suite"'),
        (r'{"data_dir": "\\nas\share"}', "//host/share"),
        (r'{"data_dir": "\\nas\\share"}', "//host/share"),
        (r'{"data_dir": "runs\new"}', "data_dir: .*backslash"),
        (r'{"data_dir": "runs\users"}', "single backslash"),
        (r'{"data_dir": "runs\"}', "no closing quote.*backslash"),
        (r'{"game_arguments": {"map": "C:\new"}}', "single backslash"),
        (r'{"game_arguments": {"map": "maps\tiny.cfg"}}', "single backslash"),
        ('{\n"game": “CartPole-v1"}', "line 2: .*typographic quote"),
        ('{\n\n"game": CartPole}', "line 3: CartPole is not a number.*quotes"),
        ('{"seed": 1 /* a', r"no closing \*/"),
        ('{"seed": 1\n', "before every bracket is closed"),
        ('{"seed": \u20131}', "EN DASH"),
        ('{"seed": 1 000}', "line 1"),
        ('{"seed": ' + "9" * 5000 + "}", "not a number"),
    ],
    ids=lambda value: ascii(value[:40]),
)
def test_ambiguous_file_is_rejected_with_cause(load_text, text, cause):
    with pytest.raises(InputError, match=cause):
        load_text(text)


def test_quoted_network_path_assignment_is_rejected():
    with pytest.raises(InputError, match=r"data_dir.*//host/share"):
        load_config(assignments=[r'data_dir="\\nas\share"'])


def test_escaped_network_path_is_kept(load_text):
    assert load_text(r'{"data_dir": "\\\\nas\\share"}').data_dir == r"\\nas\share"


@pytest.mark.parametrize("text", ['"' + '\\"' * 31_000, "/* " * 21_000], ids=["quotes", "comments"])
def test_tokenizer_stops_at_first_unclosed_token(load_text, monkeypatch, text):
    matches, pattern = [], syntax._TOKEN_PATTERN

    class RecordingPattern:
        def finditer(self, text):
            for match in pattern.finditer(text):
                matches.append(match)
                yield match

    monkeypatch.setattr(syntax, "_TOKEN_PATTERN", RecordingPattern())
    with pytest.raises(InputError, match="no closing"):
        load_text(text)
    assert len(matches) == 1


def test_error_list_and_suggestions_are_bounded(load_text):
    with pytest.raises(InputError, match="5,400 more errors") as exception_info:
        load_text(json.dumps({f"k{index}": 1 for index in range(5500)}, separators=(",", ":")))
    assert str(exception_info.value).count("The nearest") == layers._MAX_SUGGESTIONS


def test_name_outside_file_system_encoding_is_refused(load_text, monkeypatch):
    monkeypatch.setattr(os, "fsencode", lambda text: text.encode("ascii"))
    with pytest.raises(InputError, match="experiment_name: File names here are ascii"):
        load_text('{"experiment_name": "Essai \u00e9"}')
