"""Vectorized fitness evaluation of MLPs on a compiled game, with no per-episode Python loop."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from epls.environment.compiled import BatchSimulator
from epls.policies.evolution.evaluator import EvaluationResult
from epls.policies.mlp.agent import MlpPolicy
from epls.utility.numerics.seeds import BatchedRng

_COMPACTION_INTERVAL = 32  # decisions between removals of finished candidates from the batch


@dataclass(frozen=True)
class CompiledEvaluator:
    """A `FitnessEvaluator` that steps all episodes of all candidates as one simulator batch."""

    policy: MlpPolicy
    simulator: BatchSimulator
    max_frames: int
    is_budgeted: bool = False
    """Whether to exclude finished episodes from every step. Otherwise they are stepped until the
    next compaction and ignored, which is faster and gives the same result."""

    def __call__(self, weights: np.ndarray, seeds: Sequence[int]) -> EvaluationResult:
        """Run each row of `weights`, shaped (candidates, size), on every seed."""
        network, simulator, shape = self.policy.network, self.simulator, (len(weights), len(seeds))
        evaluation, active_indices = (
            EvaluationResult(np.zeros(shape), np.zeros(shape, int)),
            np.arange(len(weights)),
        )
        states = np.tile(simulator.sample_initial_states(seeds), (len(weights), 1, 1))
        is_active, parameters = np.ones(shape, bool), network.unpack_weights(weights)
        batched_rng = BatchedRng([self.policy.create_noise_rng(seed) for seed in seeds])
        action_repeat = self.policy.game.action_repeat
        for start_frame in range(0, self.max_frames, _COMPACTION_INTERVAL * action_repeat):
            flat_states, rewards, done_flags = (
                states.reshape(is_active.size, -1),
                [],
                [~is_active.ravel()],
            )
            for frame in range(
                start_frame,
                min(start_frame + _COMPACTION_INTERVAL * action_repeat, self.max_frames),
            ):
                if frame % action_repeat == 0:
                    observations = simulator.observe(flat_states).reshape(*is_active.shape, -1)
                    actions = network.compute_actions(
                        parameters,
                        observations,
                        frame // action_repeat,
                        network.sample_noise(batched_rng),
                    )
                reward, is_ended = self._step_states(
                    flat_states, actions.reshape(len(flat_states), -1), done_flags[-1]
                )
                rewards.append(reward)
                done_flags.append(is_ended)
                if self.is_budgeted and is_ended.all():
                    break
            valid_mask = ~np.logical_or.accumulate(done_flags).reshape(-1, *is_active.shape)
            step_rewards = np.reshape(rewards, (-1, *is_active.shape))
            evaluation.returns[active_indices] += step_rewards.sum(axis=0, where=valid_mask[:-1])
            evaluation.frames[active_indices] += valid_mask[:-1].sum(axis=0)
            if not (is_unfinished := valid_mask[-1].any(axis=1)).any():
                break
            is_active, states, active_indices = (
                valid_mask[-1, is_unfinished],
                states[is_unfinished],
                active_indices[is_unfinished],
            )
            parameters = [parameter[is_unfinished] for parameter in parameters]
        return evaluation

    def _step_states(
        self, states: np.ndarray, actions: np.ndarray, is_done: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Call `simulator.step`, if `is_budgeted` only on rows where `is_done` (n,) is false."""
        if not self.is_budgeted:
            return self.simulator.step(states, actions)
        running_states, is_ended = states[~is_done], is_done.copy()
        running_rewards, is_ended[~is_done] = self.simulator.step(running_states, actions[~is_done])
        rewards = np.zeros(len(states), running_rewards.dtype)
        states[~is_done], rewards[~is_done] = running_states, running_rewards
        return rewards, is_ended
