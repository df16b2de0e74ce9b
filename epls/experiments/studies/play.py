"""Plays the real game or the dream, rendered to a window or a video file."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch

from epls.environment.agent import Agent
from epls.environment.components import GameComponents
from epls.environment.episode_runner import EpisodeRunner, RolloutSettings
from epls.environment.exploration import UniformRandomAgent
from epls.experiments.artifacts import load_experiment_agent, load_experiment_model
from epls.experiments.config import Config
from epls.experiments.experiment import MODEL_FILE, POLICY_FILE, Experiment
from epls.experiments.factories import build_agent, build_game
from epls.experiments.records import open_recorded_session
from epls.play.display import should_open_window
from epls.play.episode_recorder import EpisodeRecorder
from epls.play.loop import MANUAL_CONTROL_HELP, PLAYBACK_HELP, PlayLoop
from epls.play.recorder import PlayRecorder
from epls.play.scenes import DreamScene, Scene
from epls.play.screens import Screen, VideoSink, Window
from epls.play.view import View
from epls.utility.media.video import open_video_writer
from epls.utility.numerics.seeds import BatchedRng, create_rng
from epls.utility.numerics.statistics import format_score
from epls.utility.parallel.workers import Workers
from epls.utility.runtime.errors import InputError
from epls.utility.spaces.observations import Observation, index_observations
from epls.utility.storage.sessions import finish_session
from epls.world_model.dream import Dream
from epls.world_model.inference import InferenceModel, Sampling
from epls.world_model.model import WorldModel

logger = logging.getLogger(__name__)

_DEFAULT_MAX_DREAM_FRAMES = 2000  # for games without a time limit


def play_game(config: Config, experiment: Experiment, workers: Workers) -> dict[str, Any]:
    """Play `play.episodes` episodes, and store their returns as a session."""
    scenario = config.scenarios[0]
    game, agent, model = _build_game_and_agent(config, experiment)
    if config.is_dream_play and not model:
        raise InputError("is_dream_play needs a world model, and this policy has none.")

    def start_dream(
        model: InferenceModel, seed: int, observation: Observation, frame: int
    ) -> Scene:
        batched_rng = BatchedRng([create_rng(config.seed, "dream", seed)])
        temperature = config.simulated_environment.temperature or config.play.dream_temperature
        with torch.inference_mode():
            dream = Dream(
                model, index_observations(observation, None), Sampling(temperature, batched_rng)
            )
        time_limit = scenario.max_frames or game.env_factory.info.max_episode_frames
        return DreamScene(dream, game, frame, time_limit or _DEFAULT_MAX_DREAM_FRAMES)

    @contextmanager
    def open_scene(seed: int) -> Iterator[Scene]:
        if model and not config.has_environment:
            observation = _sample_observation(
                load_experiment_model(config, experiment), model, seed
            )
            yield start_dream(model, seed, observation, 0)
            return
        with EpisodeRunner(
            game, seed, RolloutSettings(scenario, is_stock=True), is_rendered=True
        ) as episode_runner:
            if not (config.is_dream_play and model):
                with recorder.record_episode(episode_runner) if recorder else nullcontext():
                    yield episode_runner
                return
            while (
                scenario.start is None
                and episode_runner.frames_played < game.rendering.intro_frame_count
            ):
                episode_runner.step(np.zeros_like(episode_runner.action))
            yield start_dream(model, seed, episode_runner.observation, episode_runner.frames_played)

    title = "Dream" if config.is_dream_play else "Game"
    seeds = range(config.play.first_seed, config.play.first_seed + config.play.episodes)
    with open_recorded_session(
        config, experiment.directory / "play", title.lower(), title, None
    ) as directory:
        screen: Screen
        recorder = None
        if config.is_manual_game_play and not config.entry.is_multi_agent:
            recorder = EpisodeRecorder(
                config.experiment.directory / "manual_episodes",
                f"{experiment.name}_{directory.name}",
            )
        result: dict[str, Any] = {}
        with ExitStack() as stack:
            if has_window := should_open_window(config.visualization):
                screen = stack.enter_context(
                    closing(Window(game.env_factory.info.frames_per_second))
                )
            else:
                result["video"] = str(video_path := directory / "play.mp4")
                logger.info(f"There is no window, so the video is written to {video_path}")
                screen = VideoSink(
                    stack.enter_context(
                        open_video_writer(video_path, game.env_factory.info.frames_per_second)
                    )
                )
            view = View(
                config.visualization, MANUAL_CONTROL_HELP + PLAYBACK_HELP if has_window else ""
            )
            play_loop = PlayLoop(
                game.key_bindings,
                game.rendering,
                agent,
                model,
                view,
                screen,
                title,
                config.is_manual_control,
            )
            play_loop.recorder = PlayRecorder(directory, config.play)
            play_loop.episode_recorder = recorder
            result |= play_loop.run_episodes(open_scene, seeds)
        if recorder and recorder.paths:
            result["episodes"] = list(map(str, recorder.paths))
            logger.info(f"To train on the recorded episodes, set dataset to {recorder.directory}.")
        rows = [
            {"seed": seed, "return": episode_return}
            for seed, episode_return in zip(seeds, result["returns"], strict=False)
        ]
        finish_session(directory, result, rows)
    for row in rows:
        logger.info(f"{title}, seed {row['seed']}: score {format_score(row['return'])}")
    return result


def _sample_observation(source: WorldModel, model: InferenceModel, seed: int) -> Observation:
    """Decode one of the training states that the model's file keeps."""
    assert source.samples
    context = create_rng(seed, "dream start").choice(source.samples.start_contexts.numpy())
    latents = model.to_tensor(context[-1:, : model.vae.latent_size].astype(np.float32))
    return index_observations(model.decode(latents), 0)


def _build_game_and_agent(
    config: Config, experiment: Experiment
) -> tuple[GameComponents, Agent[Any], InferenceModel | None]:
    """Return the game, the agent and its inference model, if it has one.

    Manual play needs no trained agent: a uniform random agent is the fallback.
    """
    if not config.is_manual_game_play or experiment.find_file(MODEL_FILE, POLICY_FILE):
        agent = build_agent(config, load_experiment_agent(config, experiment))
        return agent.game, agent, agent.model
    game = build_game(config, 1, "player_views" if config.entry.is_multi_agent else "frame")
    return game, UniformRandomAgent(game.action_space, config.seed), None
