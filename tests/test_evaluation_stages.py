import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import av
import gymnasium
import numpy as np
import pytest
import torch
from conftest import create_unlogged_run
from scipy import stats

import epls
from epls.environment.episode_runner import RolloutSettings
from epls.environment.lockstep import play_episodes
from epls.experiments.experiment import MODEL_FILE, PRETRAINED_DIRECTORY
from epls.experiments.factories import build_planning_agent
from epls.tests_custom.model_tests import run_model_test
from epls.tests_custom.session import Session
from epls.training.mdrnn_trainer import MdrnnTrainer
from epls.utility.numerics.seeds import create_rng
from epls.utility.numerics.statistics import summarize_scores
from epls.utility.storage.datasets import Dataset
from epls.utility.storage.episodes import find_episodes
from epls.world_model import inference
from epls.world_model.inference import InferenceModel
from epls.world_model.model import create_mdrnn

CPU = torch.device("cpu")
FULL_LAP, LEFT_TURN = "planning_whole_random_track", "planning_left_turn_test"
EXPERIMENT_DIRECTORY = Path("runs/iterative_World_Model_Iter_A")
REPLAY = {"test_suite.is_reload_planning_session": True}
NO_PLANNING_TESTS = {"test_suite.is_run_planning_tests": False}


def test_confidence_interval_matches_students_t():
    values = [3.0, 9.0, 4.0, 8.0, 1.0]
    assert summarize_scores(values)["ci95"] == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval()
    )
    assert summarize_scores([2.0]) == {"mean": 2.0, "std": None, "ci95": None}


def test_score_matches_stock_gymnasium_and_python_api(command):
    settings = {
        "test_suite.scenarios": FULL_LAP,
        "test_suite.trials": 1,
        "test_suite.is_video": True,
    }
    result = command(settings | {"test_suite.first_seed": 1_000_000})["planning_tests"][FULL_LAP]
    assert result["endings"] == ["lap finished"] and result["mean"] > 920
    assert result["mean"] == pytest.approx(1000 - 0.1 * result["lengths"][0])
    with av.open(result["video"]) as video:
        assert video.streams.video[0].frames == (result["lengths"][0] + 1) // 2

    commands = np.load(Path(result["session"]) / "trials" / "1000000.npz")["commands"].repeat(4, 0)
    env, agent, total_reward = gymnasium.make("CarRacing-v3"), epls.load_agent(), 0.0
    observation, _ = env.reset(seed=1_000_000)
    agent.reset(1_000_000)
    for expected_action in commands[: result["lengths"][0]]:
        action = agent.act(observation)
        assert env.action_space.contains(action) and np.array_equal(action, expected_action)
        observation, reward, is_terminated, _, _ = env.step(action)
        total_reward += reward
    assert is_terminated and total_reward == result["returns"][0]


def test_python_api_rejects_invalid_input():
    with pytest.raises(epls.InputError, match=r"planning\.planning_agent"):
        epls.load_agent(overrides={"planning.planing_agent": "RMHC"})
    with pytest.raises(epls.InputError, match="no world model"):
        epls.load_agent("Nobody")
    with pytest.raises(epls.InputError, match=r"shape \(96, 96, 3\)"):
        epls.load_agent("World_Model_Random").act(np.zeros((400, 600, 3), np.uint8))


def test_pretrained_results_match_pretrained_model_identity(pretrained_model):
    session = Session.load(PRETRAINED_DIRECTORY / "iterative_World_Model_Iter_A" / "RHEA")
    assert session.model == pretrained_model.identity
    assert session.rollout_settings.uses_stock and session.result["seeds"] == list(range(100))


def test_pretrained_model_keeps_its_score_in_float32(config, pretrained_model, monkeypatch):
    monkeypatch.setattr(inference, "select_compute_dtype", lambda _: torch.float32)
    agent = build_planning_agent(config, pretrained_model)
    (episode,) = play_episodes(agent.game, agent, [1_000_000], RolloutSettings(config.scenarios[0]))
    assert episode.info.score > 920


@pytest.mark.parametrize(("planner", "success_rate"), [("RHEA", 1), ("RANDOM", 0)])
def test_short_scenarios_pass_with_rhea_and_fail_with_random_planner(
    command, config, planner, success_rate
):
    scenario_names = [scenario.name for scenario in config.entry.scenarios if scenario.start]
    results = command({"test_suite.scenarios": scenario_names, "planning.planning_agent": planner})
    assert {k: v["success_rate"] for k, v in results["planning_tests"].items()} == dict.fromkeys(
        scenario_names, success_rate
    )
    assert len(scenario_names) == 11


def test_results_are_independent_of_worker_count(command):
    settings = {"test_suite.trials": 5, "test_suite.episodes_per_batch": 2}
    serial, parallel = (
        command(settings | {"test_suite.fixed_cores": core_count})["planning_tests"][LEFT_TURN]
        for core_count in (1, 3)
    )
    assert serial["session"] != parallel["session"]
    for seed in range(5):
        plans = (
            Session.load(Path(result["session"])).load_trial(seed).plans
            for result in (serial, parallel)
        )
        assert np.array_equal(*plans)


def test_no_session_is_saved_without_logging(command):
    assert command({"test_suite.is_logging": False})["planning_tests"][LEFT_TURN]["trials"] == 2
    assert not list(EXPERIMENT_DIRECTORY.rglob("*.npz"))


def test_paper_preset_takes_a_turn_without_labels_or_a_cost(command):
    result = command({}, "--preset", "paper")["planning_tests"][LEFT_TURN]
    assert result["success_rate"] == 1
    assert not any("label" in aid or "cost" in aid for aid in result["conditions"]["aids"])


def test_replay_reproduces_returns_or_reports_cause(command):
    assert "No finished session" in command.get_error(REPLAY)
    original = command({"planning.planning_agent": "MCTS"})["planning_tests"][LEFT_TURN]
    replay_result = command(REPLAY | {"test_suite.planning_session_to_load": "1"})
    assert (
        list(replay_result) == ["replay"]
        and replay_result["replay"]["returns"] == original["returns"]
    )
    assert replay_result["replay"]["shown_seed"] == np.argmin(original["returns"])
    with av.open(replay_result["replay"]["video"]) as video:
        assert video.streams.video[0].frames == 100
    assert "no trial with seed 9" in command.get_error(REPLAY | {"test_suite.replay_trial": 9})

    session = Session.load(Path(original["session"]))
    session.result["returns"][1] += 1e-9
    replace(session, versions=session.versions | {"Box2D": "1.0"}).save()
    assert command.get_exit_status(REPLAY) == 1
    assert "Seed 1" in command.stderr and "Box2D was 1.0" in command.stderr


def test_experiment_comparison_is_paired_by_seed(command):
    result = command({"test_suite.compare_with": "World_Model_Random"})["planning_tests"][LEFT_TURN]
    baseline = command({"experiment_name": "World_Model_Random"})["planning_tests"][LEFT_TURN]
    assert result["compared"]["returns"] == baseline["returns"]
    assert result["compared"]["difference"]["mean"] == pytest.approx(
        result["mean"] - baseline["mean"]
    )
    assert "Paired differences" in (EXPERIMENT_DIRECTORY / "report.html").read_text(
        encoding="utf-8"
    )


def test_planner_comparison_uses_equal_seeds_and_budgets(command):
    comparison_settings = {"planners": ["rhea", "MCTS", "SGDHC", "RANDOM"], "budgets": [400, 100]}
    result = command(
        NO_PLANNING_TESTS | {"is_compare_planners": True, "planner_comparison": comparison_settings}
    )
    rows = result["compare_planners"]["rows"]
    assert len(rows) == 8 and all(row["seeds"] == [0, 1] for row in rows)
    assert all(0.7 * row["budget"] <= row["steps"] <= row["budget"] for row in rows[:6])
    assert (Path(result["compare_planners"]["session"]) / "plot.png").exists()


def test_ntbea_finds_better_setting_resumes_and_writes_runnable_config(command):
    gas_key = "simulated_environment.car_racing.max_gas"
    ntbea_settings = {
        "iterations": 4,
        "trials": 1,
        "final_trials": 2,
        "search_space": {gas_key: [0.1, 1.0]},
    }
    settings = NO_PLANNING_TESTS | {
        "is_ntbea_param_tune": True,
        gas_key: 0.0,
        "ntbea_tuning": ntbea_settings,
    }
    first_result = command(settings)["tune"]
    assert (
        first_result["best"] == {gas_key: 1.0}
        and first_result["winner"]["mean"] > first_result["start"]["mean"]
    )
    assert min(first_result["winner"]["seeds"]) >= 1_000_000

    history_path = Path(first_result["session"]) / "history.json"
    edited_history = [
        [point, fitness + 0.5] for point, fitness in json.loads(history_path.read_text())
    ]
    history_path.write_text(json.dumps(edited_history))
    resumed_result = command(
        settings | {"ntbea_tuning.iterations": 5, "ntbea_tuning.is_reload_session": True}
    )
    resumed_history = json.loads(
        (Path(resumed_result["tune"]["session"]) / "history.json").read_text()
    )
    assert resumed_history[:4] == edited_history and len(resumed_history) == 5
    assert list(command({}, "--config", first_result["config"])) == ["planning_tests"]


def test_pretrained_model_passes_every_model_test(command):
    result = command(NO_PLANNING_TESTS | {"test_suite.is_run_model_tests": True})["model_tests"]
    assert (result["passed"], result["failed"]) == (13, 0)


def test_models_that_ignore_actions_fail_model_tests(command, config, game, pretrained_model):
    def count_passed_tests(mdrnn):
        model = InferenceModel(replace(pretrained_model, mdrnn=mdrnn), CPU)
        tests = [run_model_test(model, game, script) for script in game.evaluation.list_scripts()]
        return sum(test.metrics["is_passed"] for test in tests)

    mdrnn = create_mdrnn(pretrained_model.vae, game.action_space, (0, 10), config.mdrnn, seed=0)
    assert count_passed_tests(mdrnn) == 0

    collection_settings = {
        "is_generate_data": True,
        "data_generator": {"rollouts": 150, "fixed_cores": 1},
    }
    directory = Path(command(NO_PLANNING_TESTS | collection_settings)["generate_data"]["folder"])
    episodes = find_episodes(directory, game)
    all_actions = np.concatenate([episode.load().actions for episode in episodes])
    for episode in episodes:
        shuffled_actions = create_rng(episode.info.seed).choice(all_actions, episode.info.decisions)
        episode.path.write_bytes(replace(episode.load(), actions=shuffled_actions).serialize())
    # Fine-tune the pretrained weights, so that only the dependence on actions is lost.
    mdrnn.load_state_dict(pretrained_model.mdrnn.state_dict())
    settings, run = (
        config.mdrnn_trainer.model_copy(update={"max_epochs": 12}),
        create_unlogged_run(directory, "fingerprint"),
    )
    dataset = Dataset.split(episodes, 0.9)
    MdrnnTrainer(mdrnn, pretrained_model.vae, game, dataset, settings, run).train()
    assert count_passed_tests(mdrnn) == 0


def test_user_text_is_escaped_in_html_report_and_csv(command):
    name, directory = "=1+1 & 'é'", Path("runs/=1+1 & 'é'")
    directory.mkdir(parents=True)
    (directory / MODEL_FILE).write_bytes(
        (PRETRAINED_DIRECTORY / EXPERIMENT_DIRECTORY.name / MODEL_FILE).read_bytes()
    )
    command({"experiment_name": name, "data_dir": "<script>alert(1)</script>"})
    page = (directory / "report.html").read_text(encoding="utf-8")
    assert "<script>" not in page and "&lt;script&gt;" in page and "=1+1 &amp; &#39;é&#39;" in page
    assert page.count("<img") == page.count('src="data:image/png') >= 3
    with (directory / "scores.csv").open(encoding="utf-8-sig") as table:
        assert next(csv.DictReader(table))["experiment"] == "'" + name
    assert json.loads((directory / "scores.json").read_text())[0]["experiment"] == name


def test_corrupt_sessions_do_not_fail_later_run(command):
    first_session, second_session = (
        Path(command({})["planning_tests"][LEFT_TURN]["session"]) for _ in range(2)
    )
    (first_session / "results.json").write_text("{")
    shutil.rmtree(second_session / "trials")
    collection = {"is_generate_data": True, "data_generator.rollouts": 2}
    command(NO_PLANNING_TESTS | collection | {"experiment_name": first_session.parents[1].name})
    assert command.stderr.count("Left out of the report") == 2
    assert "damaged" in command.get_error(REPLAY | {"test_suite.planning_session_to_load": "1"})
