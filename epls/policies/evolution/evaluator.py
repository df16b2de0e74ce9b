"""Fitness evaluation. All candidates run on the same episode seeds (common random numbers)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from epls.environment.episode_runner import EpisodeRunner, RolloutSettings
from epls.environment.lockstep import play_episodes
from epls.environment.rollout_runner import RolloutRunner
from epls.policies.policy import EvolvedPolicy
from epls.utility.runtime.errors import RunError


class EvaluationResult(NamedTuple):
    """Episode returns and lengths in frames, both shaped (candidates, episodes)."""

    returns: np.ndarray
    frames: np.ndarray


FitnessEvaluator = Callable[[np.ndarray, Sequence[int]], EvaluationResult]
"""Evaluates weights, shaped (candidates, size), on a sequence of episode seeds."""
_Block = tuple[slice, slice]


@dataclass(frozen=True)
class GameEvaluator:
    """A `FitnessEvaluator` that runs episodes in the real environment."""

    policy: EvolvedPolicy[Any]
    rollout_settings: RolloutSettings
    is_training: bool = False
    """Whether to apply the game's fitness penalty and `no_reward_timeout_frames`."""
    no_reward_timeout_frames: int | None = None

    def __call__(self, weights: np.ndarray, seeds: Sequence[int]) -> EvaluationResult:
        game, episode_seeds = self.policy.game, list(seeds) * len(weights)
        agent_states = [
            self.policy.begin_with_weights(candidate, seed)
            for candidate in weights
            for seed in seeds
        ]
        penalties, last_reward_frames = (
            np.zeros(len(episode_seeds)),
            np.zeros(len(episode_seeds), int),
        )

        def apply_penalty_and_timeout(env_index: int, episode_runner: EpisodeRunner) -> None:
            if not (self.is_training and episode_runner.rewards):
                return
            if compute_penalty := game.training.compute_fitness_penalty:
                penalties[env_index] += game.action_repeat * compute_penalty(
                    episode_runner.raw_observation
                )
            if episode_runner.rewards[-1] > 0:
                last_reward_frames[env_index] = episode_runner.frames_played
            episode_runner.is_done |= episode_runner.frames_played - last_reward_frames[
                env_index
            ] > (self.no_reward_timeout_frames or np.inf)

        episodes = play_episodes(
            game,
            self.policy,
            episode_seeds,
            self.rollout_settings,
            agent_states,
            apply_penalty_and_timeout,
        )
        returns = np.reshape(
            [episode.info.score for episode in episodes] - penalties, (len(weights), -1)
        )
        return EvaluationResult(
            returns, np.reshape([episode.info.frames_played for episode in episodes], returns.shape)
        )


def evaluate_population(
    runner: RolloutRunner, evaluator: FitnessEvaluator, weights: np.ndarray, seeds: Sequence[int]
) -> EvaluationResult:
    """Evaluate `weights`, shaped (candidates, size), on `seeds` in parallel.

    The (candidates, episodes) grid is split into blocks whose shape does not depend on the number
    of workers. Raise `RunError` if a return is not finite.
    """
    seeds_per_block = min(len(seeds), runner.batch_size)
    candidates_per_block, shape = runner.batch_size // seeds_per_block, (len(weights), len(seeds))
    blocks = [
        (slice(row, row + candidates_per_block), slice(column, column + seeds_per_block))
        for row in range(0, len(weights), candidates_per_block)
        for column in range(0, len(seeds), seeds_per_block)
    ]
    jobs = [(block, weights[block[0]], seeds[block[1]]) for block in blocks]
    evaluation = EvaluationResult(np.zeros(shape), np.zeros(shape, int))
    for block, block_result in runner.workers.map(
        partial(_evaluate_block, evaluator), jobs, runner.cores
    ):
        evaluation.returns[block], evaluation.frames[block] = block_result
    if not np.isfinite(evaluation.returns).all():
        seed = seeds[int(np.isfinite(evaluation.returns).all(axis=0).argmin())]
        raise RunError(f"A candidate's return on seed {seed} is not finite.")
    return evaluation


def _evaluate_block(
    evaluator: FitnessEvaluator, job: tuple[_Block, np.ndarray, Sequence[int]]
) -> tuple[_Block, EvaluationResult]:
    block, weights, seeds = job
    return block, evaluator(weights, seeds)
