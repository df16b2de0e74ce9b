"""Divides an iteration's collection into rounds, each played with the model's latest weights."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np

from epls.environment.agent import Agent
from epls.environment.episode_runner import RolloutSettings
from epls.environment.exploration import ExploringAgent
from epls.experiments.config import Config
from epls.experiments.factories import build_planning_agent
from epls.experiments.runners import build_collection_runner
from epls.experiments.trainers.replay_buffer import open_replay_buffer
from epls.planning.burst_agent import BurstAgent, compute_latent_variance
from epls.training.collection import EpisodeCollector
from epls.training.data_check import has_reward_signal
from epls.utility.nn.curve_log import CurveLog
from epls.utility.numerics.seeds import derive_training_seeds
from epls.utility.parallel.workers import Workers
from epls.utility.spaces.observations import (
    Observation,
    concatenate_observations,
    index_observations,
)
from epls.utility.storage.curves import COLLECTION_TAG
from epls.utility.storage.datasets import Dataset
from epls.utility.storage.episodes import (
    StoredEpisode,
    count_decisions,
    count_frames,
    stream_episodes,
)
from epls.world_model.inference import InferenceModel
from epls.world_model.model import WorldModel

_MIN_GROUP_SIZE = 2  # training needs two episodes, and a batch of two halves the planner's overhead
_REFERENCE_EPISODE_COUNT, _REFERENCE_STEP_COUNT = 4, 32


class RoundCollector:
    """Collects one iteration's episodes into the replay buffer, while `model` trains in place."""

    def __init__(
        self,
        config: Config,
        workers: Workers,
        model: WorldModel,
        name: str,
        tag: str,
        max_frames: int | None,
        earlier_episodes: Sequence[StoredEpisode],
        log: CurveLog,
    ) -> None:
        """`name` seeds the episodes, and `tag` is part of their file names."""
        self.config, self.model, self.log = config, model, log
        self.settings = settings = config.iterative_trainer
        self.title = "Collecting" if settings.rounds == 1 else ""
        self.planner = build_planning_agent(config.override_for_collection(), model)
        buffer, game = open_replay_buffer(config), self.planner.game
        paths = buffer.find_paths(tag)
        self.collector = EpisodeCollector(
            build_collection_runner(workers, settings.fixed_cpu_cores),
            game,
            RolloutSettings(None, max_decisions=settings.sequence_length),
            derive_training_seeds(1, config.seed, name)[0],
            lambda seed: paths.get(seed) or buffer.get_new_path(tag, seed),
            max_frames,
        )
        self.known_episodes = list(earlier_episodes)
        self.is_exploring = len(earlier_episodes) > 1 and not has_reward_signal(
            Dataset.split(earlier_episodes, config.mdrnn_trainer.train_test_files_ratio).training
        )
        """Whether the game's explorer collects, because the model has nothing to plan for."""
        self.max_decisions = max_frames / game.frames_per_decision if max_frames else math.inf
        self.epoch_count, self.finished_rounds = settings.max_epochs or settings.rounds, 0
        self.curve: list[dict[str, float]] = []
        """The total frames after each round, and the mean return of its whole episodes."""

    @property
    def episodes(self) -> list[StoredEpisode]:
        return self.collector.episodes

    def count_batches_per_epoch(self) -> int | None:
        """Return the gradient steps that follow each round, or None if `max_epochs` is set."""
        if (settings := self.settings).max_epochs:
            return None
        decisions = (settings.num_rollouts or 0) * self._estimate_length() or settings.decisions
        update_count = settings.updates_per_decision * min(decisions, self.max_decisions)
        return math.ceil(update_count / settings.rounds)

    def collect_before_epoch(self, epoch: int) -> list[StoredEpisode]:
        """Collect the rounds that precede `epoch`, counted from 1, and return the new episodes."""
        round_count = math.ceil(epoch * self.settings.rounds / self.epoch_count)
        if round_count <= self.finished_rounds:
            return []
        episodes = self._collect_until(round_count)
        self.finished_rounds = round_count
        if episodes:
            self.known_episodes += episodes
            if self.is_exploring:
                self.is_exploring = not has_reward_signal([self.known_episodes[0], *episodes])
        if whole_episodes := self.collector.list_whole_episodes(episodes):
            frame_count = self.model.metadata.frames + count_frames(self.episodes)
            mean_return = fmean(episode.info.score for episode in whole_episodes)
            self.curve.append({"frames": frame_count, "mean": mean_return})
            self.log.add_score(COLLECTION_TAG, frame_count, mean_return)
        return episodes

    def _collect_until(self, round_count: int) -> list[StoredEpisode]:
        """Collect what the first `round_count` rounds lack. Long episodes may leave nothing."""
        settings, collector = self.settings, self.collector
        if settings.num_rollouts:
            total_count = math.ceil(settings.num_rollouts * round_count / settings.rounds)
            if not (count := max(total_count, _MIN_GROUP_SIZE) - len(self.episodes)):
                return []
            return collector.collect_episodes(self._create_agent(), count, 0, self.title)
        target = settings.decisions  # the last round ends only at this, or with the budget
        if round_count < settings.rounds:
            target = int(min(target, self.max_decisions) * round_count / settings.rounds)
        missing_decisions = target - count_decisions(self.episodes)
        count = round(missing_decisions / self._estimate_length())
        if count < 1 and self.episodes:
            return []
        group_size = min(max(count, _MIN_GROUP_SIZE), collector.max_group_size)
        return collector.collect_episodes(
            self._create_agent(), None, missing_decisions, self.title, group_size
        )

    def _estimate_length(self) -> float:
        """Return the mean number of decisions in the latest episodes."""
        episodes = self.known_episodes[-self.collector.max_group_size :]
        return (
            count_decisions(episodes) / len(episodes) if episodes else self.settings.sequence_length
        )

    @cached_property
    def _reference_observations(self) -> Observation:
        """Evenly spaced observations of the first episodes, which are usually random play."""
        return concatenate_observations(
            [
                index_observations(
                    episode.observations,
                    np.linspace(0, episode.info.decisions, _REFERENCE_STEP_COUNT, dtype=int),
                )
                for episode in stream_episodes(self.known_episodes[:_REFERENCE_EPISODE_COUNT])
            ]
        )

    def _create_agent(self) -> Agent[Any]:
        planner, config = self.planner, self.config
        if self.is_exploring:
            return planner.game.training.create_explorer(config.seed)
        if self.finished_rounds:
            planner = replace(planner, model=InferenceModel(self.model, planner.model.device))
        agent: Agent[Any] = planner
        can_terminate = any(episode.info.is_terminated for episode in self.known_episodes)
        if self.settings.burst_probability and self.known_episodes and not can_terminate:
            variance = compute_latent_variance(planner.model, self._reference_observations)
            agent = BurstAgent(planner, self.settings.burst_probability, variance, config.seed)
        return ExploringAgent(agent, planner.game.action_space, config.exploration, config.seed)
