"""A synchronous actor-learner training loop, after IMPALA (Espeholt et al. 2018)."""

import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from epls.environment.episode_runner import RolloutSettings
from epls.environment.rollout_runner import RolloutRunner
from epls.environment.scenario import Scenario
from epls.policies.settings import PolicySettings
from epls.policies.step_budget import BudgetError, get_episode_frames
from epls.policies.vtrace.actor import Actor, RolloutBatch, concatenate_sequences
from epls.policies.vtrace.agent import NetworkPolicy
from epls.policies.vtrace.league import League
from epls.policies.vtrace.learner import Learner
from epls.policies.vtrace.settings import ROLLOUT_SIZE_KEYS
from epls.policies.vtrace.trainer_state import ActorLearnerState
from epls.utility.nn.optimizers import compute_learning_rate_scale
from epls.utility.numerics.seeds import derive_training_seeds

_MAX_HISTORY_ROWS = 400  # the maximum per member, regardless of the training length
ROUND_SUBJECT = f"one round and its validation ({ROLLOUT_SIZE_KEYS}, policy.validation_trials)"


@dataclass(frozen=True)
class ActorLearnerTrainer:
    """In each round, all actors collect experience, then each member learns from its sequences."""

    policy: NetworkPolicy
    league: League
    settings: PolicySettings
    scenario: Scenario
    runner: RolloutRunner
    device: torch.device
    seed: int
    max_environment_steps: int | None = None

    @property
    def requested_round_count(self) -> int:
        return -(-self.league.learning.frames // self.frames_per_round)

    @cached_property
    def round_count(self) -> int:
        """The requested rounds, or as many as the step budget covers with their validations."""
        if self.max_environment_steps is None:
            return self.requested_round_count
        validation_count = self.league.learning.validations
        affordable_count = bisect_right(
            range(1, self.requested_round_count + 1),
            self.max_environment_steps,
            key=lambda count: (
                count * self.frames_per_round
                + min(count, validation_count) * self.validation_frames
            ),
        )
        return max(affordable_count, 1)

    @property
    def validation_frames(self) -> int:
        """The maximum number of frames of one validation."""
        episode_frames = get_episode_frames(self.policy.game, RolloutSettings(self.scenario))
        return self.settings.validation_trials * episode_frames

    @property
    def frames_per_round(self) -> int:
        learning = self.league.learning
        return (
            learning.actor_count
            * learning.envs_per_actor
            * learning.unroll
            * learning.unrolls_per_round
            * self.policy.game.frames_per_decision
        )

    def create_state(self) -> ActorLearnerState:
        env_states: list[Any] = [{} for _ in range(self.league.learning.actor_count)]
        return ActorLearnerState(
            best=self.policy.weights,
            members=self.league.create_members(self.policy.network_factory),
            env_states=env_states,
            is_binding=self.round_count < self.requested_round_count,
        )

    def is_finished(self, trainer_state: ActorLearnerState) -> bool:
        is_budget_exhausted = trainer_state.rounds >= self.round_count and bool(
            trainer_state.validations
        )
        return is_budget_exhausted or trainer_state.has_reached_score(self.settings.target_score)

    def train(self, trainer_state: ActorLearnerState) -> Iterator[None]:
        """Train, yielding after each round, when `trainer_state` can be checkpointed."""
        with closing(self.league.simulator):
            yield from self._run_rounds(trainer_state)

    def _run_rounds(self, trainer_state: ActorLearnerState) -> Iterator[None]:
        start_time = time.monotonic() - trainer_state.seconds
        while not self.is_finished(trainer_state):
            try:
                trainer_state.reserve_frames(
                    self.frames_per_round, ROUND_SUBJECT, self.validation_frames
                )
            except BudgetError:  # an interruption has used frames of the planned rounds
                trainer_state.is_binding, rows = True, trainer_state.validations
                is_validated = trainer_state.rounds == (rows[-1]["round"] if rows else 0)
                if not is_validated and trainer_state.can_afford(self.validation_frames):
                    self._run_validation(trainer_state, start_time)
                    yield
                if not rows:
                    raise
                return
            rollouts = self._collect_rollouts(trainer_state)
            losses = self._update_members(trainer_state, rollouts)
            results = [result for rollout in rollouts for result in rollout.results]
            trainer_state.rounds += 1
            trainer_state.spend_frames(self.frames_per_round)
            self.league.update_ratings(trainer_state.members, results)
            if self._is_scheduled_round(trainer_state, _MAX_HISTORY_ROWS):
                trainer_state.history += self._build_history_rows(trainer_state, losses, results)
            if self._is_scheduled_round(trainer_state, self.league.learning.validations):
                self._run_validation(trainer_state, start_time)
            self.league.evolve(trainer_state, self.frames_per_round)
            trainer_state.seconds = time.monotonic() - start_time
            yield

    def _is_scheduled_round(self, trainer_state: ActorLearnerState, event_count: int) -> bool:
        """Return whether this round is one of `event_count` evenly spaced rounds, or the last."""
        return (
            trainer_state.rounds >= self.round_count
            or trainer_state.rounds * event_count // self.round_count
            > (trainer_state.rounds - 1) * event_count // self.round_count
        )

    def _collect_rollouts(self, trainer_state: ActorLearnerState) -> list[RolloutBatch]:
        game, learning = self.policy.game, self.league.learning
        frame_limits = learning.max_episode_frames, game.env_factory.info.max_episode_frames
        time_limit = -(-min(filter(None, frame_limits), default=2**62) // game.frames_per_decision)
        actor_members = [
            replace(
                member,
                arrays={
                    name: array
                    for name, array in member.arrays.items()
                    if name.startswith("network")
                },
            )
            for member in trainer_state.members
        ]
        matchmaker, seed_keys = (
            self.league.create_matchmaker(trainer_state.members),
            (self.seed, trainer_state.rounds),
        )
        simulator = self.league.simulator
        actor = Actor(
            simulator,
            self.policy.network_factory,
            actor_members,
            matchmaker,
            learning,
            time_limit,
            seed_keys,
        )
        rollouts = self.runner.workers.map(
            actor, list(enumerate(trainer_state.env_states)), self.runner.cores
        )
        sorted_rollouts = sorted(rollouts, key=lambda rollout: rollout.actor_index)
        trainer_state.env_states = [rollout.env_state for rollout in sorted_rollouts]
        return sorted_rollouts

    def _update_members(
        self, trainer_state: ActorLearnerState, rollouts: list[RolloutBatch]
    ) -> dict[int, dict[str, float]]:
        learning, experience_by_member, losses = self.league.learning, defaultdict(list), {}
        for rollout in rollouts:
            for member_index, arrays in rollout.experience.items():
                experience_by_member[member_index].append(arrays)
        learning_rate_scale = (
            compute_learning_rate_scale((trainer_state.rounds + 0.5) / self.round_count)
            if learning.is_annealing
            else 1.0
        )
        learner = Learner(
            self.policy.network_factory,
            learning,
            learning_rate_scale,
            self.device,
            (self.seed, trainer_state.rounds),
        )
        jobs = [
            (member_index, trainer_state.members[member_index], concatenate_sequences(sequences))
            for member_index, sequences in experience_by_member.items()
        ]
        cores = self.runner.cores if self.device.type == "cpu" else 1
        for member_index, member, member_losses in self.runner.workers.map(learner, jobs, cores):
            trainer_state.members[member_index], losses[member_index] = member, member_losses
        return losses

    def _build_history_rows(
        self,
        trainer_state: ActorLearnerState,
        losses: dict[int, dict[str, float]],
        results: list[Any],
    ) -> Iterator[dict[str, Any]]:
        score = float(np.mean([score for _, score in results])) if results else None
        for member_index, member in enumerate(trainer_state.members):
            rewards = zip(self.league.simulator.events, member.event_weights, strict=True)
            yield (
                {"frames": trainer_state.frames, "member": member_index, "rating": member.rating}
                | {"training_score": score, **member.hyperparameters}
                | {
                    f"loss_{name.removesuffix('_weight')}": loss
                    for name, loss in losses.get(member_index, {}).items()
                }
                | {f"reward: {event}": weight for event, weight in rewards}
            )

    def _run_validation(self, trainer_state: ActorLearnerState, start_time: float) -> None:
        """Evaluate the top-rated member on the validation seeds and record the result."""
        member_index = int(np.argmax([member.rating for member in trainer_state.members]))
        self.policy.weights = (
            trainer_state.members[member_index]
            .build_network(self.policy.network_factory)
            .to_vector()
        )
        seeds = derive_training_seeds(self.settings.validation_trials, self.seed, "validation")
        trainer_state.reserve_frames(self.validation_frames, ROUND_SUBJECT)
        settings = trainer_state.limit_rollouts(self.policy.game, RolloutSettings(self.scenario))
        episodes = self.runner.play_episodes(self.policy.game, self.policy, seeds, settings)
        trainer_state.spend_frames(sum(episode.info.frames_played for episode in episodes))
        successes = [episode.info.verdict["is_success"] for episode in episodes]
        row_fields = {
            "round": trainer_state.rounds,
            "frames": trainer_state.frames,
            "seconds": time.monotonic() - start_time,
        }
        row_fields["member"] = member_index
        if None not in successes:
            row_fields["success_rate"] = float(np.mean(successes))
        trainer_state.add_validation(
            row_fields, [episode.info.score for episode in episodes], self.policy.weights
        )
