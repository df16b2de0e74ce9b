"""States, before training, what the agent will observe and do."""

import logging

import numpy as np

from epls.environment.components import GameComponents
from epls.environment.episode_runner import EpisodeRunner, RolloutSettings
from epls.environment.observation_adapters import VectorAdapter
from epls.environment.part_kinds import format_part_name
from epls.environment.settings import DEFAULT_MAX_DECISIONS, get_wrapper_name
from epls.experiments.experiment import Experiment
from epls.utility.media.observations import visualize_observations
from epls.utility.media.plots import encode_frame_grid
from epls.utility.numerics.seeds import derive_training_seeds
from epls.utility.spaces.nested import iterate_leaves
from epls.utility.spaces.observations import (
    Observation,
    count_observations,
    format_spec,
    index_observations,
    stack_observations,
)
from epls.utility.storage.files import write_bytes

logger = logging.getLogger(__name__)

INPUT_IMAGE_FILE = "agent_input.png"
_MAX_IMAGE_COUNT, _INITIAL_IMAGE_COUNT = 8, 4


def log_task_summary(game: GameComponents) -> None:
    """Log the observed and the ignored parts, the actions, their repeat and the episode limit."""
    info, adapter = game.env_factory.info, game.observation_adapter
    wrapper_names = ", ".join(map(get_wrapper_name, game.env_factory.config.wrappers))
    lines = [f"{game.id}, in {wrapper_names}" if wrapper_names else game.id]
    lines += [f"Observes {part}" for part in adapter.parts]
    if not adapter.parts:
        lines.append(f"Observes {format_spec(adapter.spec)}, one row per player of the team")
    elif isinstance(adapter, VectorAdapter):
        lines.append(f"The input is one vector of {adapter.size} elements; symbols are one-hot")
    names = [format_part_name(path) for path, _ in iterate_leaves(info.observation_space)]
    observed_names = {part.name for part in adapter.parts}
    if adapter.parts and (ignored_names := [name for name in names if name not in observed_names]):
        lines.append(f"Ignores {', '.join(ignored_names)} (see real_environment.observation)")
    repeat = f"action_repeat is {game.action_repeat}"
    if info.frames_per_step > 1:
        repeat += (
            f", and the environment's own frame skip is {info.frames_per_step}, so a decision "
            f"lasts {game.action_repeat * info.frames_per_step} frames"
        )
    limit = (
        f"Episodes last at most {info.max_episode_frames:,} frames"
        if info.max_episode_frames
        else f"No time limit is declared, so episodes end after {DEFAULT_MAX_DECISIONS:,} "
        "decisions at most (see game_arguments.max_episode_steps)"
    )
    lines += [f"Acts in {str(info.action_space)[:200]}", repeat, limit]
    logger.info("\n  ".join(lines))


def save_input_image(experiment: Experiment, observations: Observation) -> None:
    """Save evenly spaced items of a sequence of `observations` side by side."""
    stride = -(-count_observations(observations) // _MAX_IMAGE_COUNT)
    images = visualize_observations(index_observations(observations, slice(None, None, stride)))
    write_bytes(path := experiment.directory / INPUT_IMAGE_FILE, encode_frame_grid([images]))
    logger.info(f"The agent's input is shown in {path}.")


def save_initial_inputs(experiment: Experiment, game: GameComponents, seed: int) -> None:
    """Save the first observation of a few episodes, and warn if they are all blank images.

    No environment step is used: `max_frames=0` also blocks a wrapper that steps in `reset`.
    """
    initial_observations = []
    for episode_seed in derive_training_seeds(_INITIAL_IMAGE_COUNT, seed, "input image"):
        with EpisodeRunner(game, episode_seed, RolloutSettings(None, max_frames=0)) as runner:
            initial_observations.append(runner.observation)
    save_input_image(experiment, observations := stack_observations(initial_observations))
    for key, spec in game.observation_adapter.spec.items():
        if (
            spec.kind == "image"
            and not np.ptp(observations[key].reshape(-1, spec.shape[-1]), axis=0).any()
        ):
            logger.warning(
                f"{game.id}: {key} is one constant colour at the start of each of "
                f"{_INITIAL_IMAGE_COUNT} episodes. If it stays constant, the agent observes "
                "nothing: check the environment's rendering and real_environment.observation."
            )
