"""The exported graphs reproduce the agent's actions."""

import json
import subprocess
import sys
from pathlib import Path

import gymnasium
import nbformat
import numpy as np
import pytest
import tanks
import torch
from gymnasium import spaces
from nbclient import NotebookClient

import epls
from epls.experiments.deployment.graphs import DecisionGraph, TracedModel
from epls.tuning.operator_registry import OPERATORS
from epls.utility.numerics.seeds import create_rng

NOTEBOOK = Path(__file__).parent.parent / "docs" / "objectives.ipynb"
REPLAY_SCRIPT = """
import json, sys
sys.modules.update(torch=None, epls=None, gymnasium=None)  # importing them now fails
from epls_runtime import OnnxAgent
agent = OnnxAgent(sys.argv[1])
agent.reset(5)
steps = json.load(sys.stdin)
print(json.dumps([agent.act(*step) for step in steps], default=lambda array: array.tolist()))
"""
OPERATOR_OVERRIDES = [
    {f"evolution_handler.{kind}_method": name}
    for kind, names in OPERATORS.items()
    for name in names
]


class Lamp(gymnasium.Env):
    observation_space = spaces.Dict(
        image=spaces.Box(0, 255, (40, 48), np.uint8), mode=spaces.Discrete(3, start=1)
    )
    action_space = spaces.Dict(power=spaces.Box(0, 5, (1,)), switch=spaces.Discrete(3))

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(action["power"][0]), False, False, {}


gymnasium.register("Lamp-v0", Lamp, max_episode_steps=8)


@pytest.mark.parametrize(
    "overrides",
    [
        *({"planning.planning_agent": name} for name in ("RMHC", "CEM", "MPPI", "PROPOSAL")),
        *OPERATOR_OVERRIDES,
        {"simulated_environment.temperature": 0.5, "planning.rolling_horizon.is_rollout": True},
        {
            "planning.is_discretize_sampling": True,
            "planning.rolling_horizon.is_shift_buffer": False,
        },
    ],
    ids=str,
)
def test_traced_planner_chooses_agents_actions(tanks_path, overrides):
    agent, rng = epls.load_agent(tanks_path, overrides), create_rng(0, "planner", 0)
    model = agent._agent.model
    graph = DecisionGraph(agent._agent, TracedModel(model.source_model, model.device))
    levels, action, mask = (
        torch.tensor([0.5, 0.45]),
        torch.zeros(1),
        torch.ones(1, dtype=torch.bool),
    )
    history = torch.full((2, 3), torch.nan)
    plans = graph([levels], action, mask, history, None, None)[-1] * torch.nan
    samplers = {"uniform": rng.random, "normal": rng.standard_normal}
    for _ in range(3):
        noise = [
            rng.integers(limit, size=count) if limit else samplers[method](count, np.float32)
            for method, count, limit in graph.draws
        ]
        noise = torch.from_numpy(np.concatenate(noise)).float()
        command, action, _, history, plans = graph([levels], action, mask, history, plans, noise)
        assert np.allclose(command, agent.act(levels.numpy()), atol=1e-4)


def test_export_reproduces_masked_nested_actions_without_torch(command, no_reports):
    onnxruntime = pytest.importorskip("onnxruntime")
    planner = {"planning.rolling_horizon": {"horizon": 2, "max_generations": 1}, "game": "Lamp-v0"}
    settings = tanks.SETTINGS | planner | {"real_environment.info_keys": [], "action_repeat": 2}
    settings |= {"vae.channels": [4, 4, 8], "latent_size": 4, "test_suite.scenarios": []}
    settings |= {"vae_trainer.max_epochs": 1, "mdrnn_trainer.max_epochs": 2, "is_export_onnx": True}
    paths = command(settings)["export_onnx"]
    Lamp.observation_space.seed(0)
    observations = [Lamp.observation_space.sample() for _ in range(8)]
    steps = [({key: x.tolist() for key, x in row.items()}, [1, 0, 1, 1]) for row in observations]
    for name, planner_name in (("planner", "RHEA"), ("policy", "PROPOSAL")):
        output = subprocess.check_output(
            [sys.executable, "-c", REPLAY_SCRIPT, f"{name}.onnx"],
            input=json.dumps(steps),
            cwd=paths["directory"],
            text=True,
        )
        agent = epls.load_agent("Tanks", planner | {"planning.planning_agent": planner_name})
        agent.reset(5)
        for observation, action in zip(observations, json.loads(output), strict=True):
            expected = agent.act(observation, [0, 1, 1])
            assert action["switch"] == expected["switch"] != 0
            assert np.allclose(action["power"], expected["power"], atol=1e-4)
    rows = list(map(agent._game.observation_adapter.convert_observation, observations))
    inputs = {f"observation/{key}": np.array([row[key] for row in rows]) for key in rows[0]}
    (latents,) = onnxruntime.InferenceSession(paths["encoder"]).run(None, inputs)
    assert np.allclose(latents, epls.load_model("Tanks", planner).encode(observations), atol=1e-4)
    assert str(Path(epls.__file__).parent).encode() not in Path(paths["planner"]).read_bytes()


@pytest.mark.parametrize("planner", ["MCTS", "SGDHC"])
def test_planner_without_fixed_graph_is_refused(run_tanks, command, planner):
    settings = {"is_export_onnx": True, "planning.planning_agent": planner}
    assert "cannot be exported" in run_tanks(settings, command.get_error)


def test_notebook_runs_and_its_claims_hold(tmp_path):
    pytest.importorskip("onnxruntime")
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    checks = """
assert abs(free_levels[-1, 1] - 0.7) < 0.03 and free_levels.max() > 0.8 >= safe_levels.max()
assert abs(safe_levels[-1, 1] - 0.7) < 0.05 and abs(exported_levels[-1, 1] - 0.7) < 0.05
assert exported_levels.max() <= 0.8
reference_levels = play(epls.load_agent(path, export))
assert abs(exported_levels - reference_levels)[:10].max() < 1e-4
"""
    notebook.cells.append(nbformat.v4.new_code_cell(checks))
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
