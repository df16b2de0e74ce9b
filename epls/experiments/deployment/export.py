"""Exports a model's encoder, its policy and its whole planner as ONNX graphs."""

import json
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from epls.environment.native_batches import list_input_paths
from epls.environment.observation_parts import ImagePart
from epls.experiments.artifacts import describe_agent, load_experiment_model
from epls.experiments.config import Config
from epls.experiments.deployment.graphs import DecisionGraph, EncoderGraph, TracedModel
from epls.experiments.experiment import Experiment
from epls.experiments.factories import build_planning_agent
from epls.planning.agent import PlanningAgent
from epls.planning.factory import build_planner
from epls.utility.numerics.seeds import encode_keys
from epls.utility.parallel.workers import Workers
from epls.utility.runtime.errors import InputError
from epls.utility.spaces.nested import iterate_leaves
from epls.utility.storage.files import copy_file, write_bytes
from epls.world_model.objective import Objective

logger = logging.getLogger(__name__)

RUNTIME_FILE = "epls_runtime.py"
_STATE_NAMES = ("previous_action", "action_mask", "history", "plans", "noise")
_OUTPUT_NAMES = ("command", "action", "is_feasible", "next_history", "next_plans")


def export_agent(config: Config, experiment: Experiment, workers: Workers) -> dict[str, Any]:
    """Write the graphs and their runner to `onnx/`, and return their paths."""
    world_model = load_experiment_model(config, experiment)
    agent = build_planning_agent(config.apply_overrides({"device": "cpu"}), world_model)
    model = TracedModel(agent.model.source_model, agent.model.device, torch.float32)
    parts = [
        torch.zeros(spec.shape, dtype=getattr(torch, spec.dtype))
        for spec in model.vae.spec.values()
    ]
    part_names = [f"observation/{name}" for name in model.vae.spec]
    description = _describe_inputs(agent, part_names) | {
        "model": describe_agent(world_model),
        "task": str(config.planning.task),
    }
    agents = {"planner": agent}
    if agent.max_proposals:
        planning = config.planning.model_copy(update={"planning_agent": "PROPOSAL"})
        planner = build_planner(planning, config.evolution_handler, agent.game.action_space)
        objective = Objective(agent.objective.discount, None, False)  # which nothing evaluates
        agents["policy"] = replace(agent, planner=planner, objective=objective)
    contents = {
        name: _export_decision(DecisionGraph(graph_agent, model), parts, part_names, description)
        for name, graph_agent in agents.items()
    }
    batches = tuple(torch.stack([part, part]) for part in parts)
    batch_axes = (tuple({0: torch.export.Dim.DYNAMIC} for _ in parts),)
    contents["encoder"] = _convert_module(
        EncoderGraph(model), batches, part_names, ["latents"], description, batch_axes
    )
    directory = experiment.directory / "onnx"
    paths = {name: directory / f"{name}.onnx" for name in contents}
    (directory / "policy.onnx").unlink(missing_ok=True)  # an earlier export's may not be replaced
    for name, content in contents.items():
        write_bytes(paths[name], content)
    copy_file(Path(__file__).with_name(RUNTIME_FILE), directory / RUNTIME_FILE)
    logger.info(f"The graphs, and {RUNTIME_FILE} to run them, are in {directory}.")
    return {name: str(path) for name, path in paths.items()} | {"directory": str(directory)}


def _describe_inputs(agent: PlanningAgent, part_names: Sequence[str]) -> dict[str, Any]:
    """Return what the runner needs to convert native observations and actions."""
    game = agent.game
    adapter, action_space = game.observation_adapter, game.env_factory.info.action_space
    has_custom_frame = game.has_custom_adapters and any(
        isinstance(x, ImagePart) for x in adapter.parts
    )
    parts = [
        {"input": name, "path": path, "kind": spec.kind, "shape": spec.shape, "dtype": spec.dtype}
        | {"low": part.low, "high": part.high, "row_axis": getattr(part, "row_axis", 0)}
        for name, path, part, spec in zip(
            part_names, list_input_paths(adapter), adapter.parts, adapter.spec.values(), strict=True
        )
    ]
    actions = [
        {"path": path, "shape": leaf.shape, "dtype": str(leaf.dtype)}
        for path, leaf in iterate_leaves(action_space)
    ]
    return {
        "parts": parts,
        "has_custom_frame": has_custom_frame,
        "actions": actions,
        "action_repeat": game.action_repeat,
        "seed_keys": encode_keys(agent.seed, "planner"),
    }


@torch.no_grad()
def _export_decision(
    graph: DecisionGraph, parts: list[Tensor], part_names: list[str], description: dict[str, Any]
) -> bytes:
    """Run `graph` once, to find the shapes of its state and its noise, and then convert it."""
    mdrnn, size = graph.mdrnn, graph.agent.planner.space.size
    history = torch.zeros(mdrnn.context_frames, mdrnn.latent_size + size)
    inputs = parts, torch.zeros(size), torch.ones(size, dtype=torch.bool), history
    plans = graph(*inputs, None, None)[-1].clone()
    draws = graph.draws
    noise = torch.zeros(max(sum(count for _, count, _ in draws), 1))
    names = [*part_names, *_STATE_NAMES]
    return _convert_module(
        graph, (*inputs, plans, noise), names, _OUTPUT_NAMES, description | {"draws": draws}
    )


def _convert_module(
    module: nn.Module,
    inputs: tuple[Any, ...],
    input_names: Sequence[str],
    output_names: Sequence[str],
    description: dict[str, Any],
    dynamic_shapes: Any = None,
) -> bytes:
    with _silence_exporter():
        try:
            program = torch.onnx.export(
                module.eval(),
                inputs,
                input_names=input_names,
                output_names=output_names,
                dynamic_shapes=dynamic_shapes,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            raise InputError(f"The planner or its objective cannot be exported: {cause}") from error
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.model.metadata_props["epls"] = json.dumps(description)
    return program.model_proto.SerializeToString()


@contextmanager
def _silence_exporter() -> Iterator[None]:
    """Hide the exporter's notes about optional packages and its own deprecations."""
    exporter_logger = logging.getLogger("torch.onnx")
    level = exporter_logger.level
    exporter_logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        exporter_logger.setLevel(level)
