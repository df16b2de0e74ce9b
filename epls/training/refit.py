"""Refits a model's critics and policy to another objective, on imagined steps alone."""

import copy
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from epls.mdrnn.actor_critic import ActorCritic
from epls.mdrnn.actor_critic_loss import compute_critic_loss, compute_lambda_returns
from epls.utility.nn.optimizers import OptimizerGroup, compute_learning_rate_scale
from epls.utility.runtime.errors import RunError
from epls.world_model.inference import InferenceModel
from epls.world_model.task_objective import TaskObjective
from epls.world_model.trajectories import create_trajectories

_ROLLOUT_COUNT, _ROLLOUT_LENGTH = 64, 8
_EXPLORATION_PROBABILITY, _RESTART_PROBABILITY = 0.1, 0.25
_CRITIC_UPDATES_PER_ROUND, _BATCH_SIZE = 2, 256
_CRITIC_RATE, _ACTOR_RATE = 0.012, 0.015
_TRACE_DECAY, _TARGET_RATE = 0.95, 0.7
_CRITIC_WARM_UP_FRACTION, _SHIFT_RATE = 0.05, 0.3
_SMOOTHNESS_WEIGHT = 4.0  # without it, an unstable plant's policy settles on an oscillation
_MAX_LOGIT, _SATURATION_PENALTY = 2.0, 0.01
_MAX_GRADIENT_RATIO = 3.0
_OUTPUT_SHRINKAGE = 0.01


class _Rollouts(NamedTuple):
    """Imagined episodes of the policy. The tensors start with the axes (rollouts, steps)."""

    features: Tensor
    """Those of the state before each action."""
    actions: Tensor
    is_exploring: Tensor
    is_running: Tensor
    """False after a sampled termination."""
    rewards: Tensor
    continues: Tensor
    next_values: Tensor


def refit_actor_critic(
    actor_critic: ActorCritic,
    model: InferenceModel,
    objective: TaskObjective,
    start_contexts: Tensor,
    round_count: int,
    rng: np.random.Generator,
) -> ActorCritic:
    """Return a copy of the trained `actor_critic` that serves `objective`.

    Each round continues a batch of imagined episodes, some of them restarted from `start_contexts`
    (n, context_frames, latent + action). The critics learn by Watkins's Q(lambda). The actor
    ascends the lambda-returns through the model, as in Dreamer (Hafner et al. 2020).
    """
    refit = _Refit(
        copy.deepcopy(actor_critic).to(model.device), model, objective, start_contexts, rng
    )
    for round_index in range(round_count):
        progress = (round_index + 0.5) / round_count
        refit.run_round(compute_learning_rate_scale(progress), progress > _CRITIC_WARM_UP_FRACTION)
    refit.actor_critic.zero_grad()
    return refit.actor_critic.cpu()


class _Refit:
    """The networks in training, their optimisers, and the contexts of the imagined episodes."""

    def __init__(
        self,
        actor_critic: ActorCritic,
        model: InferenceModel,
        objective: TaskObjective,
        start_contexts: Tensor,
        rng: np.random.Generator,
    ) -> None:
        self.actor_critic, self.model, self.objective = actor_critic, model, objective
        self.start_contexts, self.rng = start_contexts, rng
        self.discount = min(objective.discount, model.mdrnn.discount)
        if objective.function or model.mdrnn.is_value_mismatched(bool(objective.planning_cost)):
            _clear_outputs(actor_critic, objective.mean / (1 - self.discount), objective.unit)
        self.critic_optimizer = OptimizerGroup(actor_critic.critics, "muon")
        actor = actor_critic.actor
        self.actor_optimizer = OptimizerGroup(actor, "muon") if actor else None
        self.contexts = self._sample_contexts()

    def run_round(self, rate_scale: float, trains_actor: bool) -> None:
        actor_optimizer = self.actor_optimizer if trains_actor else None
        with torch.set_grad_enabled(actor_optimizer is not None):
            rollouts = self._imagine_rollouts()
            if actor_optimizer:  # it skips a NaN gradient, such as a square root's at 0
                actor_optimizer.step(
                    self._compute_actor_loss(rollouts), _ACTOR_RATE * rate_scale, 1
                )
        with torch.enable_grad():
            self._update_critics(
                _Rollouts(*(x.detach() for x in rollouts)), _CRITIC_RATE * rate_scale
            )

    def _sample_contexts(self) -> Tensor:
        return self.start_contexts[self.rng.integers(len(self.start_contexts), size=_ROLLOUT_COUNT)]

    def _sample_uniform(self, *shape: int) -> Tensor:
        return self.model.to_tensor(self.rng.random(shape, np.float32))

    def _imagine_rollouts(self) -> _Rollouts:
        """Follow the policy from `contexts`, and advance those."""
        model, actor_critic, shape = (
            self.model,
            self.actor_critic,
            (_ROLLOUT_LENGTH, _ROLLOUT_COUNT),
        )
        is_exploring = self._sample_uniform(*shape) < _EXPLORATION_PROBABILITY
        exploration = self._sample_uniform(*shape, *actor_critic.noise_shape), is_exploring
        start_state = model.burn_in_state(self.contexts)
        states, outcome, actions = model.follow_policy(
            start_state, _ROLLOUT_LENGTH, actor_critic, exploration
        )
        for state in states if torch.is_grad_enabled() else ():
            state.latent.register_hook(_clip_outliers)
        trajectories = create_trajectories(model, self.objective.game, states, outcome, actions)
        features = torch.stack([state.features for state in (start_state, *states)], dim=1).float()
        next_values = actor_critic.compute_value(features[:, 1:].flatten(0, 1), is_target=True)
        has_ended = (trajectories.continues < self._sample_uniform(*shape).T).cumsum(dim=1) > 0
        is_restarted = has_ended[:, -1] | (
            self._sample_uniform(_ROLLOUT_COUNT) < _RESTART_PROBABILITY
        )
        steps = torch.cat([trajectories.latents, trajectories.model_actions], dim=2).detach()
        self.contexts = torch.where(
            is_restarted[:, None, None],
            self._sample_contexts(),
            torch.cat([self.contexts, steps], dim=1)[:, _ROLLOUT_LENGTH:],
        )
        return _Rollouts(
            features[:, :-1],
            trajectories.model_actions,
            is_exploring.T,
            nn.functional.pad(~has_ended[:, :-1], (1, 0), value=True),
            self.objective.compute_critic_rewards(model, trajectories),
            trajectories.continues,
            next_values.view_as(has_ended),
        )

    def _compute_returns(self, rollouts: _Rollouts, trace_mask: Tensor) -> Tensor:
        """Return each running step's lambda-return. A trace ends where `trace_mask` is false."""
        return compute_lambda_returns(
            rollouts.rewards,
            rollouts.next_values,
            trace_mask,
            self.discount,
            _TRACE_DECAY,
            rollouts.continues,
        )[rollouts.is_running]

    def _compute_actor_loss(self, rollouts: _Rollouts) -> Tensor:
        returns = self._compute_returns(rollouts, rollouts.is_running)
        changes = rollouts.actions.diff(dim=1) * rollouts.is_running[:, 1:, None]
        logits = self.actor_critic.compute_logits(rollouts.features[:, 0].detach())
        return (
            _SMOOTHNESS_WEIGHT * changes.square().mean()
            + _SATURATION_PENALTY * (logits.abs() - _MAX_LOGIT).relu().square().mean()
            - returns.mean() / (self.objective.unit * _ROLLOUT_LENGTH)
        )

    def _shift_values(self, rollouts: _Rollouts) -> Tensor:
        """Add to all values a part of the constant that cancels the mean TD error, and return it.

        Bootstrapping finds that constant slowly, and sooner in some states, which fakes a slope.
        """
        discounts, values = self.discount * rollouts.continues, rollouts.next_values
        td_errors = (rollouts.rewards + discounts * values)[:, 1:] - values[:, :-1]
        weights = (rollouts.is_running & ~rollouts.is_exploring)[:, 1:]
        shift = (
            _SHIFT_RATE
            * (td_errors * weights).sum()
            / ((1 - discounts[:, 1:]) * weights).sum().clamp(min=1e-6)
        )
        self.actor_critic.value_mean += shift
        return shift

    def _update_critics(self, rollouts: _Rollouts, learning_rate: float) -> None:
        actor_critic, is_running = self.actor_critic, rollouts.is_running
        rollouts = rollouts._replace(
            next_values=rollouts.next_values + self._shift_values(rollouts)
        )
        targets = self._compute_returns(rollouts, is_running & ~rollouts.is_exploring)
        actor_critic.rescale_value(targets, min_std=self.objective.unit / 2)
        features, actions = rollouts.features[is_running], rollouts.actions[is_running]
        masks = torch.ones_like(actions, dtype=torch.bool)
        for indices in self.rng.integers(
            len(targets), size=(_CRITIC_UPDATES_PER_ROUND, _BATCH_SIZE)
        ):
            loss = compute_critic_loss(
                actor_critic, *(x[indices] for x in (features, actions, targets, masks))
            )
            if not self.critic_optimizer.step(loss, learning_rate, 1):
                raise RunError("The critics diverged while they were refitted to the objective.")
            actor_critic.update_targets(_TARGET_RATE)


@torch.no_grad()
def _clear_outputs(actor_critic: ActorCritic, value: float, unit: float) -> None:
    """Shrink each network's output layer, so that the critics give about `value` everywhere."""
    networks = *actor_critic.critics, *actor_critic.target_critics, actor_critic.actor
    for network in filter(None, networks):
        for weight in list(network.parameters())[-2:]:
            weight *= _OUTPUT_SHRINKAGE
    actor_critic.value_mean.fill_(value)
    actor_critic.value_std.fill_(unit)


def _clip_outliers(gradients: Tensor) -> Tensor:
    """Limit each rollout's gradient (n, latent), since an unstable one would dominate the batch."""
    norms = gradients.norm(dim=1, keepdim=True)
    return gradients * (_MAX_GRADIENT_RATIO * norms.mean() / (norms + 1e-30)).clamp(max=1)
