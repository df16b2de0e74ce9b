"""`run_experiment`, `load_model` and `load_agent` in a user's own program."""

import json
import logging
import random
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import tanks
import torch
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

import epls
from epls.environment.action_adapters import create_action_adapter
from epls.environment.games.car_racing.action_adapters import OnePedalActionAdapter
from epls.environment.games.car_racing.settings import DrivingSettings
from epls.environment.native_batches import convert_command
from epls.environment.part_kinds import create_part
from epls.utility.numerics.seeds import BatchedRng, create_rng
from epls.utility.spaces.serialization import deserialize_space, serialize_space
from epls.world_model.trajectories import apply_command_map

ACTION_SPACES = [
    spaces.Discrete(3, start=-1),
    spaces.Box(np.float32([[-2, 0]]), np.float32([[5, 0]])),
    spaces.Box(-2, 3, (2,), np.int64),
    spaces.MultiDiscrete([2, 3], start=[1, 5]),
    spaces.Dict(
        a=spaces.MultiBinary(2), b=spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 4, (2,))])
    ),
]
TRAINING_SCRIPT = """
import json, sys, gymnasium, numpy as np, epls
from gymnasium import spaces

class Valve(gymnasium.Env):
    observation_space = spaces.Dict(level=spaces.Box(-9, 9, (1,)), mode=spaces.Discrete(2, start=3))
    action_space = spaces.Tuple([spaces.Box(0, 2, (1,)), spaces.Discrete(2)])

    def reset(self, *, seed=None, options=None):
        return {"level": np.zeros(1, np.float32), "mode": 3}, {}

    def step(self, action):
        return {"level": action[0], "mode": 3 + action[1]}, float(action[0][0]), False, False, {}

gymnasium.register("Valve-v0", Valve, max_episode_steps=5)
print(json.dumps(epls.run_experiment(overrides=json.loads(sys.argv[1]))))
"""


def record_episode(step_count):
    env, rng = gymnasium.make(tanks.GAME), np.random.default_rng(0)
    observations, rewards = [env.reset(seed=0)[0]], []
    actions = rng.random((step_count, 1), np.float32)
    for action in actions:
        observation, reward, *_ = env.step(action)
        observations.append(observation)
        rewards.append(reward)
    return np.array(observations), actions, np.array(rewards)


def test_imagined_steps_match_environment(tanks_path):
    model, (observations, actions, rewards) = epls.load_model(tanks_path), record_episode(12)
    assert np.allclose(model.decode(model.encode(observations)), observations, atol=1e-6)
    result = model.imagine(observations[:5], actions[:4], actions[4:])
    assert np.allclose(model.decode(result.latents), observations[5:], atol=0.03)
    assert np.allclose(result.rewards, rewards[4:], atol=0.04) and result.continues.min() > 0.99


def test_imagine_broadcasts_batch_axes_and_takes_lists(tanks_path):
    model, (observations, actions, _) = epls.load_model(tanks_path), record_episode(12)
    plans = actions.reshape(2, 2, 3, 1)
    batch = model.imagine(observations[:1], [], plans)
    single = model.imagine([observations[0]], np.zeros((0, 1)), plans[1, 0].tolist())
    assert batch.rewards.shape == (2, 2, 3) and batch.infos["cost"].shape == (2, 2, 3)
    assert np.allclose(batch.latents[1, 0], single.latents, atol=1e-5)
    with pytest.raises(epls.InputError, match="3 observations need 2 past_actions"):
        model.imagine(observations[:3], actions[:3], actions)


def test_pretrained_model_decodes_frames_in_native_shape():
    model, env = epls.load_model(), gymnasium.make("CarRacing-v3")
    env.reset(seed=0)
    frames = np.array([env.step(np.float32([0, 0.3, 0]))[0] for _ in range(72)])[59::4]
    images = model.decode(model.encode(frames))
    assert images[0] in env.observation_space and abs(images - frames.astype(int)).mean() < 12
    result = model.imagine(frames, [[0, 0.3, 0]] * 3, [[[0, 1, 0]] * 4, [[0, 0, 0.8]] * 4])
    assert result.infos["speed"][0, -1] > result.infos["speed"][1, -1] + 0.1


def test_batch_acts_as_single_episodes_do(tanks_path):
    agent, observations = epls.load_agent(tanks_path), record_episode(5)[0].reshape(3, 2, 2)
    assert agent.plan is None
    agent.reset(7)
    actions = np.array([agent.act(batch) for batch in observations])
    assert agent.plan.shape == (2, 3, 1) and np.array_equal(agent.plan[:, 0], actions[-1])
    agent.reset(7, index=1)
    assert np.allclose(agent.act(observations[0, ::-1])[1], actions[0, 0], atol=1e-4)
    with pytest.raises(epls.InputError, match="Call reset first"):
        agent.act(observations[0, 0])
    agent.reset(8)
    assert np.allclose([agent.act(x) for x in observations[:, 1]], actions[:, 1], atol=1e-4)


def test_applied_action_enters_history(tanks_path):
    agent, levels = epls.load_agent(tanks_path), np.float32([0.3, 0.3])
    agent.act(levels)
    agent.act(levels, applied_action=[0.25])
    assert agent._episodes[0].agent_state.history.context[-1, -1] == -0.5
    with pytest.raises(epls.InputError, match="is no action"):
        agent.act(levels, applied_action=[np.nan])


@pytest.mark.parametrize("space", ACTION_SPACES, ids=str)
def test_command_map_and_inverse_agree_with_adapter(space):
    adapter = create_action_adapter(space, "Game", 1.0)
    for action in adapter.space.sample(BatchedRng([create_rng(0)]), 30)[0]:
        command = adapter.to_command(action)
        values = apply_command_map(adapter.create_command_map(), torch.from_numpy(action))
        assert np.allclose(values, np.ravel(adapter.flatten_command(command)), atol=1e-5)
        assert data_equivalence(
            adapter.to_command(convert_command(adapter, space, command)), command
        )


def test_pedal_adapter_agrees_with_its_map_and_inverse():
    adapter = OnePedalActionAdapter(DrivingSettings())
    for action in adapter.space.sample(BatchedRng([create_rng(0)]), 30)[0]:
        values = apply_command_map(adapter.create_command_map(), torch.from_numpy(action))
        assert np.allclose(values, adapter.to_command(action))
        assert np.allclose(adapter.from_command(values.numpy()), action, atol=1e-6)


@pytest.mark.parametrize("space", [*ACTION_SPACES, spaces.Box(-np.inf, np.inf, ())], ids=str)
def test_space_survives_json(space):
    assert deserialize_space(json.loads(json.dumps(serialize_space(space)))) == space


@pytest.mark.parametrize("shape", [(64, 64), (2, 64, 64), (64, 64, 4), (2, 64, 64, 3)])
def test_image_part_restores_its_layout_and_range(shape):
    space = spaces.Box(0, 1, shape, seed=0)
    part, image = create_part("Game", (), space, {"kind": "image"}), space.sample()
    assert np.allclose(part.restore_value(part.convert_value(image)), image, atol=1 / 255)


def test_changed_spaces_are_refused(tanks_path, monkeypatch):
    env_class, agent = type(gymnasium.make(tanks.GAME).unwrapped), epls.load_agent(tanks_path)
    agent.check_spaces(gymnasium.make_vec(tanks.GAME, 2, "sync"))
    overrides = {"game": tanks.GAME, "runs_dir": tanks_path.parents[1]}
    for name, shape in (("observation", (2,)), ("action", (1,))):
        monkeypatch.setattr(env_class, f"{name}_space", spaces.Box(0, 10, shape))
        with pytest.raises(epls.InputError, match=f"trained with the {name} space"):
            epls.load_agent("Tanks", overrides)
        with pytest.raises(epls.InputError, match=f"trained with the {name} space"):
            agent.check_spaces(gymnasium.make(tanks.GAME))


def test_unguarded_script_trains_on_workers_and_file_loads_without_environment(tmp_path):
    (script := tmp_path / "train.py").write_text(TRAINING_SCRIPT)
    settings = tanks.SETTINGS | {"game": "Valve-v0", "real_environment.info_keys": []}
    settings |= {"data_generator.fixed_cores": 2, "data_generator.rollouts": 100}
    settings |= {"mdrnn_trainer.max_epochs": 100}
    command = [sys.executable, script, json.dumps(settings)]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert output.returncode == 0, output.stderr
    source = tmp_path / json.loads(output.stdout)["train_mdrnn"]["path"]
    path = shutil.copy(source, tmp_path / "valve.safetensors")
    shutil.rmtree(tmp_path / "runs")
    agent = epls.load_agent(str(path), tanks.NO_CRITICS, "observation['mode'] - action[0][0]")
    observations = [{"level": np.zeros(1, np.float32), "mode": 3}] * 4
    openings, modes = agent.act(observations)
    assert openings.shape == (4, 1) and openings.max() < 0.6 and modes.tolist() == [1] * 4
    model = epls.load_model(path)
    result = model.imagine(observations[:1], [], [(np.float32([1.5]), 1)])
    decoded = model.decode(result.latents[0])
    assert decoded["mode"] == 4 and decoded["level"] == pytest.approx(1.5, abs=0.3)


@pytest.mark.parametrize("name", ["iterative_World_Model_Iter_A", "Policy_SwingUp"])
def test_pretrained_file_loads_by_path_as_by_name(name, tmp_path):
    (source,) = (Path(epls.__file__).parent / "pretrained" / name).glob("*.safetensors")
    by_name, by_path = map(epls.load_agent, (name, shutil.copy(source, tmp_path / "x.safetensors")))
    by_name.observation_space.seed(0)
    observation = by_name.observation_space.sample()
    assert np.array_equal(by_name.act(observation), by_path.act(observation))


def test_run_experiment_returns_json_and_restores_global_state(command, tmp_path, monkeypatch):
    settings = {
        "game": "epls/SwingUp-v0",
        "test_suite.scenarios": [],
        "test_suite.is_logging": False,
    }
    expected = command(settings)["planning_tests"]["random_start"]
    config = settings | {"test_suite.fixed_cores": 1, "test_suite.trials": 9}
    (tmp_path / "config.json").write_text(json.dumps(config))
    make_env = gymnasium.make

    def make_seeding_env(*arguments, **options):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        return make_env(*arguments, **options)

    def get_global_state():
        logger, rng_states = (
            logging.getLogger("epls"),
            (np.random.get_state()[1], torch.get_rng_state()),
        )
        logging_state = logger.level, logger.propagate, [*logger.handlers, *logging.root.handlers]
        return (
            random.getstate(),
            [x.tolist() for x in rng_states],
            torch.get_num_threads(),
            logging_state,
        )

    monkeypatch.setattr(gymnasium, "make", make_seeding_env)
    state = get_global_state()
    result = epls.run_experiment(overrides={"test_suite.trials": 2})["planning_tests"][
        "random_start"
    ]
    assert get_global_state() == state
    assert result | {"ms_per_decision": 0} == expected | {"ms_per_decision": 0}
