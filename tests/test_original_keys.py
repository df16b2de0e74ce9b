"""The translation of the original EPLS's keys, and NTBEA's default search spaces."""

import json

import pytest

from epls.experiments.config_loading import build_config, load_config
from epls.experiments.search_space import SearchSpace
from epls.planning.registry import PLANNERS, PlannerEntry
from epls.planning.search_settings import HorizonSettings
from epls.utility.config.settings import Unhashed
from epls.utility.runtime.errors import InputError


@pytest.mark.parametrize(
    ("key", "block", "value", "other_value"),
    [
        ("hidden_units", "mdrnn", 512, 7),
        ("is_ha_agent_driver", "data_generator.car_racing", True, False),
    ],
)
def test_top_level_key_equals_nested_key_in_every_layer(tmp_path, key, block, value, other_value):
    nested_key = f"{block}.{key}"
    expected = build_config({nested_key: value})
    assert build_config({key: value}) == build_config({key: value, nested_key: value}) == expected
    (path := tmp_path / "config.json").write_text(json.dumps(load_config().to_json()))
    assert load_config(path, assignments=[f"{key}={json.dumps(value)}"]) == expected
    path.write_text(json.dumps({"format_version": 2, key: other_value}))
    assert load_config(path, assignments=[f"{nested_key}={json.dumps(value)}"]) == expected
    with pytest.raises(InputError, match=f"{key} is .*, but {nested_key} is"):
        build_config({key: value, nested_key: other_value})


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"hidden_units": "many"}, "mdrnn.hidden_units: .*integer"),
        ({"hidden_units": 8, "mdrnn": 8}, "mdrnn: this is a block"),
        ({"is_ha_agent_driver": True, "game": "CartPole-v1"}, "only to CarRacing-v3"),
        ({"is_dream_play": True, "is_play": "no"}, "is_play: .*boolean"),
        ({"is_dream_play": True, "test_suite": 1}, "test_suite: this is a block"),
        (
            {
                "is_ntbea_param_tune": True,
                "planning.planning_agent": "MCTS",
                "ntbea_tuning.horizon_options": [3, 4],
            },
            "horizon_options applies only to RHEA and RMHC",
        ),
    ],
)
def test_invalid_original_key_is_rejected_with_cause(settings, cause):
    with pytest.raises(InputError, match=cause):
        build_config(settings)


@pytest.mark.parametrize("mode", ["is_dream_play", "is_manual_control"])
@pytest.mark.parametrize(
    ("settings", "is_evaluating"),
    [
        ({}, False),
        ({"is_play": False}, False),
        ({"is_play": True}, False),
        ({"test_suite.is_run_planning_tests": True}, True),
        ({"is_train_mdrnn": True}, True),
    ],
)
def test_play_mode_enables_play_and_evaluates_only_on_request_or_after_training(
    mode, settings, is_evaluating
):
    config = build_config({mode: True} | settings)
    assert config.is_play and config.test_suite.is_run_planning_tests == is_evaluating


@pytest.mark.parametrize("planner", ["MCTS", "SGDHC", "CEM", "MPPI"])
def test_default_search_space_has_valid_options_around_configured_values(planner):
    config = build_config({"planning.planning_agent": planner})
    space, search = SearchSpace(config), config.planning.search
    width = getattr(search, search.width_key)
    width_key = f"planning.{PLANNERS[planner].block}.{search.width_key}"
    assert space.options[width_key] == [width // 2, width, 2 * width]
    assert len(space.options) == len(type(search).model_fields)
    for index in (0, -1):
        config.apply_overrides(space.get_overrides([index] * len(space.options)))


def test_registered_planner_gets_default_search_space(monkeypatch):
    class ShootingSettings(HorizonSettings):
        plans_per_decision = property(lambda self: self.plan_count)
        plan_count: int = 1
        distribution: str = "uniform"
        is_verbose: Unhashed[bool] = False

    monkeypatch.setitem(PLANNERS, "SHOOTING", PlannerEntry(object, ShootingSettings, "shooting"))
    assert SearchSpace(build_config({"planning.planning_agent": "shooting"})).options == {
        "planning.shooting.horizon": [4, 8, 16],
        "planning.shooting.is_shift_buffer": [True, False],
        "planning.shooting.plan_count": [1, 2],
    }
