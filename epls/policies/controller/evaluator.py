"""Fitness evaluation of controllers by short dream rollouts from real start states."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from epls.environment.agent import Agent
from epls.environment.episode_runner import RolloutSettings
from epls.environment.lockstep import play_episodes
from epls.mdrnn.network import Outcome
from epls.policies.controller.agent import Controller, compute_actions
from epls.policies.evolution.evaluator import EvaluationResult
from epls.utility.nn.devices import use_one_thread
from epls.utility.numerics.seeds import BatchedRng, create_rng
from epls.utility.spaces.observations import index_observations
from epls.world_model.dream import DreamBatch
from epls.world_model.inference import Sampling
from epls.world_model.objective import Objective


class EpisodeContexts(NamedTuple):
    """The dream start contexts encoded from one real episode, and its length in frames."""

    contexts: np.ndarray
    """Each decision's context, and its mirror image if the game is symmetric. The shape is (n,
    context_frames, latent + action)."""
    frames_played: int


def collect_contexts(
    controller: Controller, agent: Agent[Any], settings: RolloutSettings, seeds: Sequence[int]
) -> list[EpisodeContexts]:
    """Play real episodes with `agent`, and encode them as start states for dreams."""
    symmetry, results = controller.game.symmetry, []
    for episode in play_episodes(controller.game, agent, seeds, settings):
        observations = index_observations(episode.observations, slice(-1))
        variants = [(observations, episode.actions)]
        if symmetry:
            variants.append(
                (
                    symmetry.mirror_observations(observations),
                    symmetry.mirror_actions(episode.actions),
                )
            )
        with use_one_thread(), torch.inference_mode():
            contexts = torch.cat(
                [controller.model.encode_contexts(*variant) for variant in variants]
            )
        results.append(EpisodeContexts(contexts.cpu().numpy(), episode.info.frames_played))
    return results


@dataclass(frozen=True)
class DreamEvaluator:
    """A `FitnessEvaluator` that scores dream rollouts with the planner's objective."""

    controller: Controller
    objective: Objective
    dream_length: int
    temperature: float | None
    start_contexts: dict[int, np.ndarray]
    """The start context of each dream, keyed by its seed."""

    def __call__(self, weights: np.ndarray, seeds: Sequence[int]) -> EvaluationResult:
        model, space = self.controller.model, self.controller.game.action_space
        contexts = np.tile([self.start_contexts[seed] for seed in seeds], (len(weights), 1, 1))
        sampling = None
        if self.temperature:
            rngs = [create_rng("dream", seed) for _ in weights for seed in seeds]
            sampling = Sampling(self.temperature, BatchedRng(rngs))
        actions, outcomes = [], []
        with use_one_thread(), torch.inference_mode():
            dreams, weight_tensor = (
                DreamBatch(model, model.to_tensor(contexts), sampling),
                model.to_tensor(weights),
            )
            for _ in range(self.dream_length):
                actions.append(compute_actions(space, weight_tensor, dreams.state))
                last_state, outcome = dreams.step(actions[-1])
                outcomes.append(outcome)
            outcome = Outcome(*map(torch.cat, zip(*outcomes, strict=True)))
            returns = self.objective.compute_returns(
                model, outcome, torch.stack(actions), last_state
            )
        shape = len(weights), len(seeds)
        return EvaluationResult(returns.view(shape).cpu().numpy(), np.zeros(shape, int))
