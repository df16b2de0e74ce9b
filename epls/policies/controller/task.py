"""The evolution task of the World Models controller."""

import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from epls.environment.agent import Agent
from epls.environment.episode_runner import RolloutSettings
from epls.environment.exploration import ExploringAgent
from epls.environment.settings import ExplorationSettings
from epls.policies.controller.agent import Controller
from epls.policies.controller.evaluator import DreamEvaluator, collect_contexts
from epls.policies.controller.settings import ControllerSettings
from epls.policies.evolution.evaluator import EvaluationResult, evaluate_population
from epls.policies.evolution.task import GENERATION_SUBJECT, EvolutionTask
from epls.policies.step_budget import get_episode_frames
from epls.utility.nn.devices import use_one_thread
from epls.utility.numerics.seeds import create_rng, derive_training_seeds
from epls.world_model.objective import Objective

_DREAMS_PER_BATCH = 1024
_EPISODES_PER_BATCH, _EPISODES_PER_DISPATCH = 8, 32
# Added to each variance, as a fraction of their mean, so low-variance directions are not amplified.
_WHITENING_REGULARIZATION = 1.0
_START_STATES_SUBJECT = (
    f"a batch of {_EPISODES_PER_DISPATCH} episodes for start states (policy.controller."
    f"start_state_count, iterative_trainer.sequence_length), then {GENERATION_SUBJECT}"
)


@dataclass
class ControllerTask(EvolutionTask):
    """Evaluates candidates on dream rollouts for `dream_generations`, then on real episodes."""

    policy: Controller
    dream_settings: ControllerSettings
    objective: Objective
    temperature: float | None
    exploration: ExplorationSettings
    rollout_settings: RolloutSettings
    """Settings of the real episodes that provide the start contexts."""
    start_contexts: np.ndarray = field(init=False)
    """The current round's start contexts, sorted by ascending dream return."""

    @cached_property
    def _exploration_contexts(self) -> tuple[np.ndarray, int]:
        """Start contexts from the game's exploration policy, and the number of frames used."""
        return self._collect_start_contexts(self.policy.game.training.create_explorer(self.seed), 0)

    def _compute_whitening_matrix(self) -> np.ndarray:
        """Return the map to policy weights from a search space of centered, whitened features.

        Isotropic mutations suit that space, and the policy remains one linear layer. The shape is
        (features + 1, features + 1).
        """
        model = self.policy.model
        with use_one_thread(), torch.inference_mode():
            batches = model.to_tensor(self._exploration_contexts[0]).split(_DREAMS_PER_BATCH)
            features = (
                torch.cat([model.burn_in_state(batch).features for batch in batches]).double().cpu()
            )
            variances, eigenvectors = torch.linalg.eigh(features.T.cov(correction=0))
            scaling = (
                eigenvectors
                * (variances + _WHITENING_REGULARIZATION * variances.mean() + 1e-6).rsqrt()
            ) @ eigenvectors.T
            matrix = torch.block_diag(scaling, torch.ones(1))
            matrix[-1, :-1] = -features.mean(dim=0) @ scaling
        return matrix.numpy()

    def compute_weights(self, vectors: np.ndarray) -> np.ndarray:
        if "whitening" not in self.cached_arrays:
            self.cached_arrays["whitening"] = np.ascontiguousarray(self._compute_whitening_matrix())
        matrix = self.cached_arrays["whitening"]
        layers = vectors.reshape(len(vectors), len(matrix), -1)
        return super().compute_weights((matrix @ layers).reshape(vectors.shape))

    def get_generation_frames(self, generation: int, max_frames: int) -> int:
        if self._is_dream_generation(generation):
            return 0
        return super().get_generation_frames(generation, max_frames)

    def check_budget(self) -> None:
        episode_frames = get_episode_frames(self.policy.game, self.rollout_settings)
        self.budget.check_frames(
            _EPISODES_PER_DISPATCH * episode_frames + self._get_later_frames(0),
            _START_STATES_SUBJECT,
        )

    def _get_later_frames(self, generation: int) -> int:
        """Return the maximum number of frames of `generation` and a validation."""
        frame_count = self.get_generation_frames(generation, self.settings.max_frames)
        return frame_count + self.validation_frames

    def prepare_round(self, generation: int, mean: np.ndarray) -> int:
        """Collect start contexts and sort them by the dream return of `mean`.

        The first round uses the exploration policy, and later rounds use `mean` with exploration
        noise. Return the number of frames used.
        """
        if not self._is_dream_generation(generation):
            return 0 if self.cached_arrays or generation else self._exploration_contexts[1]
        mean_policy = copy.copy(self.policy)
        (mean_policy.weights,) = self.compute_weights(mean[None])
        exploring_agent = ExploringAgent(
            mean_policy, mean_policy.game.action_space, self.exploration, self.seed
        )
        start_contexts, frames = (
            self._collect_start_contexts(exploring_agent, generation)
            if generation
            else self._exploration_contexts
        )
        returns = self._evaluate_in_dream(
            mean_policy.weights[None], dict(enumerate(start_contexts))
        ).returns[0]
        self.start_contexts = start_contexts[np.argsort(returns, kind="stable")]
        return frames

    def evaluate_generation(
        self, generation: int, vectors: np.ndarray, max_frames: int
    ) -> EvaluationResult:
        if not self._is_dream_generation(generation):
            return super().evaluate_generation(generation, vectors, max_frames)
        seeds = derive_training_seeds(self.dream_settings.dreams, self.seed, "dreams", generation)
        # Squaring oversamples low-return start states, which are rare but dominate the score.
        indices = {
            seed: int(create_rng(seed).random() ** 2 * len(self.start_contexts)) for seed in seeds
        }
        start_contexts = {seed: self.start_contexts[index] for seed, index in indices.items()}
        return self._evaluate_in_dream(self.compute_weights(vectors), start_contexts)

    def _evaluate_in_dream(
        self, weights: np.ndarray, start_contexts: dict[int, np.ndarray]
    ) -> EvaluationResult:
        length = self.dream_settings.dream_length
        evaluator = DreamEvaluator(
            self.policy, self.objective, length, self.temperature, start_contexts
        )
        runner = replace(self.runner, batch_size=_DREAMS_PER_BATCH)
        return evaluate_population(runner, evaluator, weights, list(start_contexts))

    def _is_dream_generation(self, generation: int) -> bool:
        limit = self.dream_settings.dream_generations
        return limit is None or generation < limit

    def _collect_start_contexts(self, agent: Agent[Any], generation: int) -> tuple[np.ndarray, int]:
        """Return at least `start_state_count` start contexts, and the number of frames used."""
        (first_seed,) = derive_training_seeds(1, self.seed, "moments", generation)
        settings = self.budget.limit_rollouts(self.policy.game, self.rollout_settings)
        episodes = self.budget.collect_until(
            replace(self.runner, batch_size=_EPISODES_PER_BATCH),
            partial(collect_contexts, self.policy, agent, settings),
            range(first_seed, first_seed + _EPISODES_PER_DISPATCH),
            get_episode_frames(self.policy.game, settings),
            lambda episode: (len(episode.contexts), episode.frames_played),
            self.dream_settings.start_state_count,
            _START_STATES_SUBJECT,
            self._get_later_frames(generation),
        )
        contexts, frame_counts = zip(*episodes, strict=True)
        return np.concatenate(contexts), sum(frame_counts)
