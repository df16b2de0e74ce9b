"""A second run in the same directory is true to its own config."""

import csv
import json
import shutil
import sys
from pathlib import Path

import corridor
import numpy as np
import pytest
from conftest import read_files
from corridor import ITERATE, SETTINGS, TRAIN

import epls
from epls.experiments import report
from epls.experiments.config_loading import list_presets, load_config
from epls.experiments.experiment import MODEL_FILE, PRETRAINED_DIRECTORY
from epls.experiments.paths import find_iteration_source
from epls.experiments.studies import scoring
from epls.policies.stored import StoredPolicy
from epls.utility.config.credentials import REDACTED, redact_credentials
from epls.world_model.model import WorldModel

FRESH, POLICY = {"runs_dir": "fresh"}, {"is_train_policy": True}
NAME_ONLY = {"game": SETTINGS["game"], "experiment_name": "X", "test_suite.scenarios": []}


def get_score(result):
    (score,) = result["planning_tests"].values()
    return score


def get_outcome(result):
    return get_score(result)["model"]["identity"], get_score(result)["returns"]


def read_identity(directory):
    return WorldModel.load(Path(directory, MODEL_FILE)).identity


def run_file(command, path):
    assert epls.cli.main(["--json", "--config", str(path)]) == 0
    return json.loads(command.capsys.readouterr().out)


def test_name_selects_best_iteration_and_key_selects_any(command, run_corridor, monkeypatch):
    trained = run_corridor(TRAIN, ITERATE, {"iterative_trainer.num_iterations": 2})
    assert get_outcome(run_corridor()) == get_outcome(trained)
    assert "iterative_X" in get_score(run_corridor())["session"]
    identities = [get_outcome(run_corridor({"iteration": index}))[0] for index in range(3)]
    assert identities == [row["model"] for row in trained["iterate"]["iterations"]]
    assert identities[0] == read_identity("runs/X") and len(set(identities)) == 3
    assert "no backup of iteration 3" in command.get_error(SETTINGS | {"iteration": 3})


@pytest.mark.parametrize("preset", [None, *list_presets()])
def test_training_never_defaults_to_pretrained_name(command, preset):
    config = load_config(preset=preset, assignments=["is_generate_data=true"])
    for experiment in (config.experiment, config.experiment.iterative):
        assert not (PRETRAINED_DIRECTORY / experiment.name).exists()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "World_Model_Paper"),
        ({"experiment_name": "Mine"}, "Mine"),
        ({"game": "VizdoomTakeCover-v1"}, "World_Model_TakeCover"),
    ],
)
def test_preset_model_is_only_the_default_of_its_own_game(command, settings, expected):
    assert load_config(settings, "paper").experiment_name == expected


def test_iterating_under_a_preset_starts_from_its_pretrained_model(command):
    config = load_config({"is_iterative_train_mdrnn": True}, "paper")
    assert find_iteration_source(config).parent == PRETRAINED_DIRECTORY / "World_Model_Paper"


@pytest.mark.parametrize(
    "change",
    [
        {"mdrnn.hidden_units": 6},
        {"seed": 1},
        {"iterative_trainer.num_rollouts": 3},
        {"iterative_trainer.num_iterations": 1},
        {"data_generator.rollouts": 3},
        {"game_arguments": {"length": 3}},
        {"real_environment.observation": "render"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_changed_setting_gives_fresh_result_and_keeps_old_model(run_corridor, change):
    settings = TRAIN | ITERATE | {"iterative_trainer.num_iterations": 2}
    run_corridor(settings)
    old_bytes = Path("runs/iterative_X", MODEL_FILE).read_bytes()
    second, fresh = run_corridor(settings, change), run_corridor(settings, change, FRESH)
    assert get_outcome(second) == get_outcome(fresh)
    assert second["iterate"]["frames"] == fresh["iterate"]["frames"]
    assert old_bytes in read_files("runs/iterative_X/backups").values()


def test_requested_continuation_is_announced_and_recorded(command, run_corridor):
    run_corridor(TRAIN)
    settings = TRAIN | {"mdrnn_trainer.is_continue_model": True, "mdrnn_trainer.max_epochs": 2}
    (continuation,) = get_score(run_corridor(settings))["model"]["continuations"]
    assert "Continuing from the MDRNN" in command.stderr
    assert continuation["changes"] == {"mdrnn_trainer.max_epochs": [1, 2]}
    assert get_outcome(run_corridor(settings, {"seed": 1})) == get_outcome(
        run_corridor(settings, {"seed": 1}, FRESH)
    )


@pytest.mark.parametrize("flags", [TRAIN, POLICY], ids=["model", "policy"])
@pytest.mark.parametrize(
    ("attribute", "cause"), [("REWARD_SCALE", "rewards"), ("BRIGHTNESS", "observations")]
)
def test_edited_game_restarts_training(command, run_corridor, monkeypatch, flags, attribute, cause):
    run_corridor(flags)
    monkeypatch.setattr(corridor, attribute, 100)
    if flags is TRAIN:
        assert f"other {cause}" in command.get_error(SETTINGS | {"is_train_vae": True})
    second = run_corridor(flags)
    assert f"other {cause}" in command.stderr
    assert get_outcome(second) == get_outcome(run_corridor(flags, FRESH))


def test_game_that_ignores_seed_is_not_mistaken_for_edited(command, run_corridor):
    for _ in range(2):
        run_corridor(TRAIN, {"game_arguments": {"is_noisy": True}})
    assert command.stderr.count("already trained") == 2


def test_unhashed_settings_and_repeated_run_change_no_artifact(run_corridor):
    settings = TRAIN | ITERATE | POLICY | {"test_suite.is_run_planning_tests": False}
    run_corridor(settings)
    files_before = read_files("runs")
    run_corridor(
        settings,
        {
            "vae_trainer.logging_num_reconstructions": 2,
            "data_generator.data_prefix": "other",
            "device": "cpu",
        },
    )
    assert read_files("runs") == files_before


def test_model_is_used_as_it_was_made(command, run_corridor):
    made_with = {
        "real_environment.observation": "render",
        "game_arguments": {"length": 6},
        "action_repeat": 2,
    }
    trained = get_score(run_corridor(TRAIN, made_with))
    planning = {key: value for key, value in SETTINGS.items() if key.startswith("planning")}
    Path("config.json").write_text('{"game_arguments": {}}')
    score = get_score(command(NAME_ONLY | planning))
    assert (score["returns"], score["lengths"]) == (trained["returns"], [6, 6])
    recorded = json.loads(Path(score["session"], "resolved_config.json").read_text())
    assert (recorded["action_repeat"], recorded["latent_size"]) == (2, 2)
    agent, env, total = epls.load_agent("X", planning), corridor.Corridor(length=6), 0
    env.reset(seed=0)
    for _ in range(6):
        total += env.step(agent.act(env.render()))[1]
    assert total == pytest.approx(score["returns"][0], abs=1e-3)
    assert get_score(command(NAME_ONLY | {"game_arguments": {}}))["lengths"] == [4, 4]
    assert "was made with {'length': 6}" in command.stderr
    for conflict in (
        {"action_repeat": 1},
        {"real_environment.observation": "auto"},
        ITERATE | {"latent_size": 3},
    ):
        files_before = read_files("runs")
        assert f"{list(conflict)[-1]} is " in command.get_error(NAME_ONLY | conflict)
        assert read_files("runs") == files_before


@pytest.mark.parametrize("value", ["os:abort", [{"engine": sys.executable}]])
def test_stored_game_argument_that_names_code_is_not_adopted(command, run_corridor, value):
    run_corridor(POLICY)
    policy = StoredPolicy.load(path := Path("runs/X/policy.safetensors"))
    policy.metadata.game_arguments["plugin"] = value
    policy.save(path)
    assert (
        "game_arguments.plugin" in command.get_error(NAME_ONLY) and "names code" in command.stderr
    )


def test_game_argument_cannot_replace_compiled_simulator():
    with pytest.raises(epls.InputError, match="must not contain simulator"):
        epls.make_env("epls/SwingUp-v0", simulator="builtins.dict")


def test_default_config_loads_without_message(command, caplog):
    caplog.set_level("INFO")
    assert load_config(Path(__file__).parents[1] / "config.json") and not caplog.records


def test_pretrained_policy_plays_game_arguments_that_it_was_trained_on(command):
    config = load_config(assignments=["experiment_name=Simplicial_BoxWorld"])
    assert config.game == "epls/BridgeBoxWorld-v0" and config.game_arguments["max_length"] == 1


def test_iterated_model_of_deleted_or_replaced_baseline_is_not_selected(run_corridor):
    run_corridor(TRAIN, ITERATE)
    shutil.copytree("runs/iterative_X", "iterated")
    shutil.rmtree("runs/X")
    assert "iterative" not in get_score(run_corridor(TRAIN))["session"]
    run_corridor(TRAIN, {"seed": 1})
    shutil.copytree("iterated", "runs/iterative_X", dirs_exist_ok=True)
    assert get_outcome(run_corridor())[0] == read_identity("runs/X")


@pytest.mark.parametrize("stop_setting", [{"policy.generations": 2}, {"policy.target_score": -1.0}])
def test_policy_with_earlier_stop_gives_fresh_result(run_corridor, stop_setting):
    settings = POLICY | {"policy.generations": 5}
    run_corridor(settings)
    second, fresh = (run_corridor(settings, stop_setting, directory) for directory in ({}, FRESH))
    assert get_outcome(second) == get_outcome(fresh)
    assert second["train_policy"]["generations"] == fresh["train_policy"]["generations"] < 5


def test_raising_frames_continues_annealed_policy(command):
    learning = {
        "actor_count": 1,
        "envs_per_actor": 2,
        "unroll": 2,
        "unrolls_per_round": 1,
        "validations": 1,
    }
    settings = POLICY | {"game": "epls/RepeatCopy-v0", "test_suite.scenarios": []}
    settings |= {"policy": {"learning": learning, "fixed_cores": 1, "validation_trials": 1}}
    command(settings | {"policy.learning.frames": 8})
    result = command(settings | {"policy.learning.frames": 16})["train_policy"]
    assert "has reached round 2" in command.stderr and result["rounds"] == 4
    assert result["continuations"][0]["changes"] == {"policy.learning.frames": [8, 16]}


def test_score_table_marks_model_of_each_session(command):
    for seed in (0, 1):
        command(SETTINGS | TRAIN | {"seed": seed})
    rows = list(csv.DictReader(Path("runs/X/scores.csv").read_text().splitlines()))
    assert [(row["training_seed"], row["is_current_model"]) for row in rows] == [
        ("0", "False"),
        ("1", "True"),
    ]
    assert rows[0]["model"] != rows[1]["model"] == read_identity("runs/X")


def test_exported_configs_reproduce_their_runs(command, run_corridor):
    tuning = {
        "iterations": 2,
        "trials": 1,
        "final_trials": 1,
        "search_space": {"planning.discount": [0.5]},
    }
    settings = (
        TRAIN
        | ITERATE
        | {"game_arguments": {"length": 5}, "real_environment.observation": "render"}
    )
    first = run_corridor(settings, {"is_ntbea_param_tune": True, "ntbea_tuning": tuning})
    best = get_score(run_file(command, first["tune"]["config"]))
    assert best["returns"] == get_score(run_corridor(settings, first["tune"]["best"]))["returns"]
    paths = [
        "runs/X/resolved_config.json",
        Path(get_score(first)["session"], "resolved_config.json"),
    ]
    for text in [Path(path).read_text() for path in paths]:
        shutil.rmtree("runs")
        Path("exported.json").write_text(text)
        assert get_outcome(run_file(command, "exported.json")) == get_outcome(first)


def test_copied_experiment_keeps_replay_buffer(run_corridor):
    run_corridor(TRAIN, ITERATE)
    for prefix in ("", "iterative_"):
        shutil.copytree(f"runs/{prefix}X", f"runs/{prefix}Y")
    longer = ITERATE | {"iterative_trainer.num_iterations": 2}
    copied, original = (run_corridor(longer, {"experiment_name": name})["iterate"] for name in "YX")
    assert copied["iterations"][-1]["model"] == original["iterations"][-1]["model"]
    assert not copied["continuations"]


def test_iterating_from_restored_backup_overwrites_no_backup(run_corridor):
    run_corridor(TRAIN, ITERATE, {"iterative_trainer.num_iterations": 2})
    backups = read_files("runs/iterative_X/backups")
    shutil.copy(
        next(Path("runs/iterative_X").glob(f"backups/iteration_001_*/{MODEL_FILE}")),
        "runs/iterative_X",
    )
    settings = {"experiment_name": "iterative_X", "iterative_trainer.max_epochs": 2}
    result = run_corridor(ITERATE, settings)["iterate"]
    assert len(result["iterations"]) == 3 and result["continuations"]
    assert backups.items() < read_files("runs/iterative_X/backups").items()


@pytest.mark.parametrize("directory", [None, "shared"])
def test_replay_buffer_stays_within_cap_across_baselines(run_corridor, directory):
    settings = {
        "iterative_trainer.replay_buffer.max_buffer_size": 3,
        "iterative_trainer.iterative_data_dir": directory,
    }
    for seed in range(3):
        run_corridor(TRAIN, ITERATE, settings, {"seed": seed})
    assert len(list(Path(directory or "runs/iterative_X/iterative_data").glob("*.npz"))) == 3


def test_named_data_directory_accumulates_but_collecting_run_uses_its_own_episodes(run_corridor):
    shared = {"data_dir": "shared"}
    run_corridor(TRAIN, shared)
    second = run_corridor(TRAIN, shared, {"seed": 1})
    assert get_outcome(second) == get_outcome(run_corridor(TRAIN, {"seed": 1}, FRESH))
    shutil.copy(next(Path("shared").glob("*.npz")), "shared/duplicate.npz")
    run_corridor(TRAIN, shared, {"is_generate_data": False})
    assert WorldModel.load(Path("runs/X", MODEL_FILE)).metadata.inputs["episode_count"] == 8


def test_users_own_archive_in_data_directory_is_refused_and_left_alone(command):
    np.savez("statistics.npz", counts=[1])
    assert "statistics.npz" in command.get_error(SETTINGS | TRAIN | {"data_dir": "."})
    assert Path("statistics.npz").exists()


def test_data_of_another_experiment_is_used_unless_ambiguous(command, run_corridor):
    run_corridor({"is_generate_data": True, "experiment_name": "Data"})
    networks = TRAIN | {"is_generate_data": False}
    assert get_outcome(run_corridor(networks)) == get_outcome(run_corridor(TRAIN, FRESH))
    run_corridor({"is_generate_data": True, "experiment_name": "More", "seed": 1})
    run_corridor(networks)
    assert command.stderr.count("already trained") == 2
    assert "data_dir to one of" in command.get_error(SETTINGS | networks | {"experiment_name": "Y"})


@pytest.mark.parametrize("damage", ["truncate", "flip"])
@pytest.mark.parametrize(
    "pattern",
    [
        "X/data/*.npz",
        "X/vae.safetensors",
        f"X/{MODEL_FILE}",
        f"iterative_X/{MODEL_FILE}",
        "iterative_X/policy.safetensors",
        "iterative_X/evolutions/*.safetensors",
    ],
)
def test_corrupt_file_is_named_and_regenerated(command, run_corridor, pattern, damage):
    settings = TRAIN | ITERATE | POLICY
    first = run_corridor(settings)
    identity, path = read_identity("runs/iterative_X"), min(Path("runs").glob(pattern))
    content = bytearray(path.read_bytes())
    if damage == "truncate":
        del content[len(content) // 2 :]
    else:
        content[content.find(b"frames.npy") + 80 if path.suffix == ".npz" else -3] ^= 1
    path.write_bytes(content)
    assert get_outcome(run_corridor(settings)) == get_outcome(first)
    assert f"{path} is damaged" in command.stderr and read_identity("runs/iterative_X") == identity


def test_scores_survive_failure_of_video_and_report(command, monkeypatch):
    def raise_error(*_):
        raise MemoryError("injected")

    monkeypatch.setattr(scoring, "write_trial_video", raise_error)
    monkeypatch.setattr(report, "render_report", raise_error)
    score = get_score(command(SETTINGS | POLICY | {"test_suite.is_video": True}))
    stored = json.loads(Path(score["session"], "results.json").read_text())["result"]
    assert stored["returns"] == score["returns"] and "video" not in score
    assert command.stderr.count("injected") == 2 and Path("runs/X/scores.csv").exists()


def test_unfinished_session_is_not_resumed_after_module_edit(run_corridor, monkeypatch, request):
    monkeypatch.setattr(sys, "path", list(sys.path))
    request.addfinalizer(lambda: sys.modules.pop("edited"))
    Path("edited.py").touch()
    session_names = []
    for source in ("", "", "REWARD = 2"):
        Path("edited.py").write_text(source)
        session = Path(get_score(run_corridor(POLICY, {"extensions": ["edited.py"]}))["session"])
        (session / "results.json").unlink()
        session_names.append(session.name[:3])
    assert session_names == ["001", "001", "002"]


def test_credential_reaches_game_and_no_file(command):
    settings = SETTINGS | TRAIN | ITERATE | POLICY
    command(settings | {"game_arguments": {"api_key": "hunter2"}})
    assert (
        corridor.received_keys[-1] == "hunter2" and "hunter2" not in command.stdout + command.stderr
    )
    for path, content in read_files("runs").items():
        assert b"hunter2" not in content
        assert path.suffix != ".npz" or "hunter2" not in np.load(path)["info"].item()
    command(settings | {"game_arguments": {"api_key": "rotated"}})
    assert command.stderr.count("already trained") == 3
    assert "game_arguments.api_key holds a credential" in command.get_error(NAME_ONLY)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (
            {"server": {"Auth-Token": "a", "port": 1}},
            {"server": {"Auth-Token": REDACTED, "port": 1}},
        ),
        (
            {"url": "ws://me:pw@host/?apikey=a&x=1"},
            {"url": f"ws://{REDACTED}@host/?apikey={REDACTED}&x=1"},
        ),
        ({"credentials": {"user": "me"}}, {"credentials": {"user": REDACTED}}),
        ({"obs_key": "image", "max_tokens": 5, "pad_token": "_", "url": "ws://host"}, None),
    ],
)
def test_credentials_are_recognised_by_name(arguments, expected):
    assert redact_credentials(arguments) == (expected or arguments)


def test_later_layer_clears_dict_and_file_may_name_preset(command):
    Path("config.json").write_text('{"preset": "boxworld", "experiment_name": "Mine", "seed": 3}')
    config = load_config(Path("config.json"))
    assert config.game_arguments and (config.experiment_name, config.is_train_policy) == (
        "Mine",
        True,
    )
    config = load_config(Path("config.json"), None, ["game_arguments={}", "vae={}"])
    assert (config.game_arguments, config.seed) == ({}, 3)
