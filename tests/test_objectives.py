"""Objectives and constraints that are given after training."""

import csv
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import tanks
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import epls
from epls.experiments.trainers.validation import find_best_iteration
from epls.tuning.ntbea import rank_feasible_first
from epls.world_model.model import WorldModel

SEARCHING_PLANNERS = ["RHEA", "RMHC", "MCTS", "CEM", "MPPI", "SGDHC"]
LEVELS = np.array([0.4, 0.4], np.float32)


def play_tanks(agent, step_count, episode_count=2):
    """Return the levels (steps, episodes, 2) and the total cost of each episode."""
    envs, rows, costs = gymnasium.make_vec(tanks.GAME, episode_count, "sync"), [], []
    levels, _ = envs.reset(seed=0)
    agent.reset(0)
    for _ in range(step_count):
        levels, _, _, _, info = envs.step(agent.act(levels, cost=costs[-1] if costs else None))
        rows.append(levels)
        costs.append(info["cost"])
    return np.array(rows), np.sum(costs, axis=0)


def test_new_setpoint_is_reached_within_new_limit_and_can_be_replaced(tanks_path):
    agent = epls.load_agent(tanks_path, {"planning.refit_rounds": 60}, "-abs(observation[1] - 0.7)")
    levels, _ = play_tanks(agent, 70)
    assert np.allclose(levels[-10:, :, 1], 0.7, atol=0.03) and levels.max() > 0.8
    agent.constraints = ["observation[0] <= 0.76"]
    levels, _ = play_tanks(agent, 70)
    assert np.allclose(levels[-5:, :, 1], 0.7, atol=0.06) and levels.max() <= 0.76
    agent.objective = epls.make_goal_objective(np.array([0.2, 0.2], np.float32))
    assert np.allclose(play_tanks(agent, 50)[0][-5:], 0.2, atol=0.04)


def test_refit_makes_policy_serve_objective_without_gradient(tanks_path):
    def prefer_low_level(trajectories):
        return -trajectories.observations.numpy()[..., 1].sum(axis=1)

    overrides = {"planning.planning_agent": "PROPOSAL", "planning.refit_rounds": 40}
    levels, _ = play_tanks(epls.load_agent(tanks_path, overrides, prefer_low_level), 50)
    assert levels[-1].max() < 0.1


def test_refit_serves_objective_with_discrete_actions(tmp_path):
    wrapper = {"name": "DiscretizeAction", "arguments": {"bins": 3}}
    overrides = tanks.SETTINGS | {"runs_dir": tmp_path, "wrappers": [wrapper]}
    path = epls.run_experiment({}, overrides=overrides)["train_mdrnn"]["path"]
    overrides = {"planning.planning_agent": "PROPOSAL", "planning.refit_rounds": 80}
    agent = epls.load_agent(path, overrides, "-abs(observation[1] - 0.2)")
    assert agent.act(np.float32([[0.02, 0.02], [0.45, 0.45]])).tolist() == [2, 0]


def test_trajectories_are_in_native_units(tanks_path):
    batches = []

    def record_batch(trajectories):
        batches.append(trajectories)
        return trajectories.rewards

    epls.load_agent(tanks_path, tanks.NO_CRITICS, record_batch).act(LEVELS)
    steps, env = batches[-1], gymnasium.make(tanks.GAME).unwrapped
    env.reset(seed=0)
    env.levels = LEVELS
    for step in range(3):
        levels, reward, _, _, info = env.step(steps.actions[0, step].numpy())
        assert np.allclose(steps.observations[0, step], levels, atol=0.02)
        assert float(steps.rewards[0, step]) == pytest.approx(reward, abs=0.04)
        assert float(steps.infos["outflow"][0, step]) == pytest.approx(info["outflow"], abs=0.004)


@pytest.mark.parametrize("planner", SEARCHING_PLANNERS)
def test_planner_ranks_feasible_plans_first_and_reports_infeasibility(tanks_path, planner, caplog):
    overrides = tanks.NO_CRITICS | {"planning.planning_agent": planner}
    agent = epls.load_agent(tanks_path, overrides, "1000 * action[0]")
    for _ in range(3):
        unconstrained_action = agent.act(LEVELS)
    # The feasible set has a gap, into which an average of feasible plans could fall.
    agent.constraints = ["action <= 0.7", "abs(action - 0.45) >= 0.1"]
    agent.reset(0)
    for _ in range(4):
        action = agent.act(LEVELS)
    assert agent.is_feasible and action < unconstrained_action
    assert agent.plan.max() <= 0.7 and abs(agent.plan - 0.45).min() >= 0.1 - 1e-6
    agent.constraints = ["observation[0] <= 0.1"]
    agent.reset(0)
    caplog.clear()
    for _ in range(5):
        action = agent.act(LEVELS)
    assert not agent.is_feasible and action < 0.2
    assert caplog.text.count("No plan satisfies the constraints") == 1


def test_margin_is_held_out_error_and_grows_with_quantile(tanks_path):
    def get_margins(quantile):
        constraints = {"planning.constraints": ["observation[0] <= 1", "action <= 1"]}
        overrides = tanks.NO_CRITICS | constraints | {"planning.margin_quantile": quantile}
        return epls.load_agent(tanks_path, overrides)._agent.constraints.margins

    median, high = get_margins(0.5), get_margins(0.99)
    assert 0.002 * 2 < high[0, 0] < 0.03  # the inflow's noise has a standard deviation of 0.002
    assert (median[:, 0] < high[:, 0]).all() and (high[1:, 0] >= high[:-1, 0]).all()
    assert not high[:, 1].any() and not get_margins(0.0).any()


def test_cost_budget_holds_and_needs_cost(tanks_path):
    overrides = tanks.NO_CRITICS | {"planning.rolling_horizon.horizon": 5}
    assert play_tanks(epls.load_agent(tanks_path, overrides, "action"), 60)[1].min() > 20
    agent = epls.load_agent(tanks_path, overrides | {"planning.cost_budget": 10}, "action")
    levels, costs = play_tanks(agent, 60)
    assert costs.max() <= 10 and levels[-1, :, 0].min() > 0.6
    with pytest.raises(epls.InputError, match="act needs cost"):
        agent.act(levels[-1])


@pytest.mark.parametrize(
    ("objective", "overrides", "message"),
    [
        (lambda x: torch.where(x.actions[..., 0] > 0.5, -torch.inf, 0), {}, "NaN or infinite"),
        ("log(observation[0] - 0.5)", {}, "NaN or infinite"),
        (lambda x: x.observations, {}, r"must return the shape \(plans,\)"),
        ("info['level']", {}, "real_environment.info_keys"),
        (3, {}, "must be a function"),
        ("reward", {"planning.planning_agent": "RANDOM"}, "cannot honour this objective"),
        ("action > 0.5", {"planning.planning_agent": "SGDHC"}, "the objective has none"),
        (
            None,
            {"planning.planning_agent": "PROPOSAL", "planning.constraints": ["action < 1"]},
            "cannot honour constraints",
        ),
    ],
)
def test_objective_that_cannot_be_honoured_is_refused(tanks_path, objective, overrides, message):
    with pytest.raises(epls.InputError, match=message):
        epls.load_agent(tanks_path, overrides, objective)


def test_refused_assignment_keeps_objective(tanks_path):
    agent = epls.load_agent(tanks_path, tanks.NO_CRITICS, "-action")
    with pytest.raises(epls.InputError):
        agent.objective = "action[1]"
    assert agent.objective == "-action" and agent.act(LEVELS) < 0.3


def test_policy_refuses_objective():
    with pytest.raises(epls.InputError, match="does not plan"):
        epls.load_agent("Policy_SwingUp", {"game": "epls/SwingUp-v0"}, "reward")


def test_model_without_samples_drops_critics_and_needs_explicit_margin(
    tanks_path, tmp_path, caplog
):
    replace(WorldModel.load(tanks_path), samples=None).save(path := tmp_path / "old.safetensors")
    agent = epls.load_agent(path, objective="-action")
    assert "no terminal value" in caplog.text and agent.act(LEVELS) < 0.3
    with pytest.raises(epls.InputError, match=r"planning\.margin_quantile"):
        agent.constraints = ["action >= 0.5"]


def test_negative_objective_does_not_reward_termination(tanks_path, tmp_path):
    model = WorldModel.load(tanks_path)
    agent = epls.load_agent(tanks_path, tanks.NO_CRITICS, "-5 - observation[0]")._agent
    state = agent.model.burn_in_state(model.samples.start_contexts[:1].float())
    states, outcome = agent.model.imagine(state, plans := torch.zeros(1, 2, 3, 1))
    outcome = outcome._replace(terminal_logit=torch.tensor([[-20.0, 20.0]] * 3))
    actions = plans[0].transpose(0, 1)
    returns, _ = agent.objective.evaluate_plans(agent.model, states, outcome, actions, None)
    assert returns[0] > returns[1]


def test_pretrained_driver_holds_speed():
    objective = "-2 * abs(info['speed'] - 0.3) - abs(info['progress'] - 0.3) - max(info['edge'], 0)"
    agent, env = epls.load_agent(objective=objective), gymnasium.make("CarRacing-v3")
    observation, _ = env.reset(seed=0)
    for _ in range(140):
        observation, *_ = env.step(agent.act(observation))
    assert env.unwrapped.car.hull.linearVelocity.length == pytest.approx(30, rel=0.1)


def test_metrics_reach_json_table_tensorboard_and_report(run_tanks, command):
    task = {
        "planning.objective": "-info['outflow']",
        "planning.constraints": ["observation[0] < -1"],
    }
    result = run_tanks(task)["planning_tests"]["random_start"]
    metrics, directory = result["metrics"], Path(result["session"])
    assert result["violation_rate"] == 1 and metrics["infeasible_rate"]["mean"] == 1
    assert metrics["objective"]["mean"] == pytest.approx(-30 * metrics["info/outflow/mean"]["mean"])
    assert result["conditions"]["constraints"] == task["planning.constraints"]
    assert "violated in 100.00% of decisions" in command.stderr
    rows = list(csv.DictReader((directory / "trials.csv").read_text("utf-8-sig").splitlines()))
    assert [float(row["objective"]) for row in rows] == metrics["objective"]["values"]
    events = EventAccumulator(f"runs/Tanks/tensorboard/{directory.name}").Reload()
    assert [event.value for event in events.Scalars("random_start/violation_rate")] == [1, 1]
    report = Path("runs/Tanks/report.html").read_text()
    assert "subject to observation[0] &lt; -1" in report and "info/cost/sum" in report


def test_is_success_and_repeated_cost_come_from_info(command, no_reports):
    class Countdown(gymnasium.Env):
        observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

        def reset(self, *, seed=None, options=None):
            self.step_count, self.is_success = 0, seed == 0
            return np.zeros(1, np.float32), {}

        def step(self, action):
            self.step_count += 1
            info = {"cost": np.float32(2), "step": self.step_count, "name": "text"}
            info |= {"is_success": self.is_success} if self.step_count == 6 else {}
            return action, float(action[0]), self.step_count == 6, False, info

    gymnasium.register("Countdown-v0", Countdown)
    settings = tanks.SETTINGS | {"game": "Countdown-v0", "action_repeat": 2}
    settings |= {"mdrnn_trainer.max_epochs": 1, "test_suite.scenarios": []}
    assert 'info["outflow"] must be one finite number' in command.get_error(settings)
    settings |= {"real_environment.info_keys": [], "test_suite.is_run_planning_tests": True}
    result = command(settings)["planning_tests"]["random_start"]
    assert result["successes"] == [True, False]
    means = {name: metric["mean"] for name, metric in result["metrics"].items()}
    assert means.items() >= {"info/cost/sum": 12, "info/step/mean": 4, "info/step/last": 6}.items()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"planning.objective": "observation[2]"}, "has no 2"),
        ({"planning.constraints": ["level < 1"]}, "planning.constraints.0: Replace level"),
        ({"planning.cost_budget": 1, "real_environment.info_keys": []}, 'trained with "cost"'),
    ],
)
def test_faulty_task_is_refused_before_training(command, settings, message):
    assert message in command.get_error(tanks.SETTINGS | {"test_suite.scenarios": []} | settings)
    assert not Path("runs").exists()


def test_tuning_prefers_config_that_respects_constraints(run_tanks, no_reports):
    # One plan per decision cannot respect the bound, and so earns more of the objective.
    key = "planning.rolling_horizon.max_generations"
    settings = tanks.NO_CRITICS | {"planning.objective": "action", "is_ntbea_param_tune": True}
    settings |= {
        "planning.constraints": ["action <= 0.2"],
        "test_suite.is_run_planning_tests": False,
    }
    settings |= {"planning.rolling_horizon.population_size": 2, key: 0}
    tuning = {"search_space": {key: [0, 25]}, "iterations": 3, "trials": 1, "final_trials": 1}
    result = run_tanks(settings | {"ntbea_tuning": tuning})["tune"]
    assert result["best"] == {key: 25}
    start, winner = result["start"], result["winner"]
    assert winner["violation_rate"] < start["violation_rate"]
    assert winner["metrics"]["objective"]["mean"] < start["metrics"]["objective"]["mean"]


def test_infeasible_evaluations_rank_last_by_excess():
    fitness = rank_feasible_first([-5, 9, 10, 0], [0, 0.1, 0.5, 0])
    assert np.argsort(fitness).tolist() == [2, 1, 0, 3] and fitness[0] == -5


def test_model_selection_respects_constraints(run_tanks, no_reports):
    iteration = {"num_iterations": 1, "decisions": 60, "rounds": 1, "test_trials": 1}
    settings = {"is_iterative_train_mdrnn": True, "test_suite.is_run_planning_tests": False}
    settings |= {"iterative_trainer": iteration | {"fixed_cpu_cores": 1}, "game_arguments": {}}
    settings |= {"iterative_trainer.sequence_length": 30, "planning.constraints": ["reward > 2"]}
    rows = run_tanks(settings | tanks.NO_CRITICS)["iterate"]["iterations"]
    assert [row["excess_violation_rate"] for row in rows] == [0.99, 0.99]
    rows[0] |= {"excess_violation_rate": 0, "mean": rows[1]["mean"] - 100}
    assert find_best_iteration(rows) == 0
