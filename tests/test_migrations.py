"""Legacy config keys, and the versions of each stored format."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from epls.experiments import config_loading
from epls.experiments.config_loading import build_config, load_config
from epls.utility.config.layers import unflatten_keys
from epls.utility.runtime.errors import InputError
from epls.utility.storage.formats import StoredFormat
from epls.utility.storage.tensor_files import save_tensors
from epls.world_model.metadata import MODEL_FORMAT
from epls.world_model.model import WorldModel

RENAMED_KEYS = [
    ("mdrnn.guide_units", "mdrnn.actor_critic_units", 7),
    ("exploration.blind_probability", "exploration.open_loop_probability", 0.5),
    ("real_environment.unbounded_reach", "real_environment.unbounded_action_scale", 2.5),
    ("planning.cross_entropy_method.spread", "planning.cross_entropy_method.initial_std", 0.7),
    ("planning.path_integral.spread", "planning.path_integral.initial_std", 0.7),
    ("policy.patience", "policy.no_reward_timeout_frames", 7),
    ("policy.mlp.readings", "policy.mlp.input_size", 7),
    ("policy.controller.moments", "policy.controller.start_state_count", 7),
    ("policy.learning.tables", "policy.learning.actor_count", 7),
    ("policy.learning.matches", "policy.learning.envs_per_actor", 7),
    ("policy.learning.table_arguments", "policy.learning.actor_game_arguments", [{"size": 5}]),
    ("policy.learning.match_frames", "policy.learning.max_episode_frames", 7),
]


@pytest.mark.parametrize(("old_key", "new_key", "value"), RENAMED_KEYS)
def test_renamed_key_is_migrated_in_every_layer(tmp_path, monkeypatch, old_key, new_key, value):
    monkeypatch.setattr(config_loading, "find_stored_settings", lambda _: None)
    expected = build_config({new_key: value})
    assert expected.get_value(new_key) == value and build_config({old_key: value}) == expected
    (path := tmp_path / "config.json").write_text(json.dumps(unflatten_keys({old_key: value})))
    assert load_config(path) == expected
    path.write_text(json.dumps(load_config().to_json()))
    assert load_config(path, assignments=[f"{old_key}={json.dumps(value)}"]) == expected
    with pytest.raises(InputError, match=f"{old_key} is now {new_key}"):
        build_config({old_key: value, new_key: value})


@pytest.mark.parametrize(
    "map_key",
    [
        "ntbea_tuning.search_space",
        "iterative_trainer.collector_settings",
        "policy.controller.dream_settings",
        "policy.warm_start.teacher_settings",
    ],
)
def test_dotted_keys_inside_maps_are_migrated(map_key):
    config = build_config(
        {"game": "Pendulum-v1", map_key: {"planning.path_integral.spread": [0.1]}}
    )
    assert config.get_value(map_key) == {"planning.path_integral.initial_std": [0.1]}


def test_removed_cost_term_is_dropped_and_warns_if_nonzero(caplog):
    key = "simulated_environment.take_cover.danger_penalty"
    assert build_config({key: 0}) == build_config({}) and not caplog.records
    assert build_config({key: 40}) == build_config({})
    assert caplog.messages == [f"{key} no longer exists, so its value is ignored."]


@pytest.mark.parametrize(
    ("planner", "block", "key_count"),
    [("rhea", "rolling_horizon", 10), ("RMHC", "random_mutation_hill_climb", 6)],
)
def test_legacy_option_lists_migrate_to_search_space(planner, block, key_count):
    config = build_config(
        {"planning.planning_agent": planner, "ntbea_tuning.horizon_options": [3, 4]}
    )
    space = config.ntbea_tuning.search_space
    assert len(space) == key_count and space[f"planning.{block}.horizon"] == [3, 4]
    assert space[f"planning.{block}.max_generations"] == [1, 5, 10, 15, 20, 25]


@pytest.mark.parametrize(
    ("is_multithread_trials", "is_multithread_tests", "scenarios", "expected_cores"),
    [
        (True, False, [], None),
        (False, True, [], 1),
        (False, True, "all", None),
        (False, False, "all", 1),
    ],
)
def test_legacy_multithreading_flags_set_core_count(
    is_multithread_trials, is_multithread_tests, scenarios, expected_cores
):
    suite = {
        "is_multithread_trials": is_multithread_trials,
        "is_multithread_tests": is_multithread_tests,
    }
    assert (
        build_config({"test_suite": suite | {"scenarios": scenarios}}).test_suite.fixed_cores
        == expected_cores
    )


@given(st.integers(1, 4))
def test_header_receives_only_migrations_after_its_version(version):
    migrations = [
        lambda header, step=step: {"steps": [*header["steps"], step]} for step in (2, 3, 4)
    ]
    header = StoredFormat(migrations).migrate_header(
        {"format_version": version, "steps": []}, "file"
    )
    assert header == {"steps": list(range(version + 1, 5))}


@pytest.mark.parametrize("version", [99, 0, "1", None])
def test_unknown_config_version_is_rejected_with_file_name(tmp_path, version):
    (path := tmp_path / "mine.json").write_text(json.dumps({"format_version": version}))
    with pytest.raises(InputError, match=r"mine\.json.*format_version"):
        load_config(path)


def test_unknown_model_architecture_is_rejected_by_name(tmp_path, pretrained_model):
    tensors, header = pretrained_model.serialize_contents()
    save_tensors(
        path := Path(tmp_path, "model"), tensors, header | {"architecture": "rssm"}, MODEL_FORMAT
    )
    with pytest.raises(InputError, match='architecture "rssm" needs a newer EPLS'):
        WorldModel.load(path)
