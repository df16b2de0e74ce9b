"""The actor-critic's losses: TD(lambda) targets within a window, and the policy gradient."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from epls.mdrnn.actor_critic import ActorCritic
from epls.mdrnn.network import MDRNN, State
from epls.mdrnn.sequences import Windows
from epls.utility.spaces.rewards import PlanningCost

_TARGET_NOISE_STD, _MAX_TARGET_NOISE = 0.2, 0.4
_SATURATION_PENALTY = 1e-4


class TargetInputs(NamedTuple):
    """What the critics' targets need besides the windows."""

    rewards: Tensor
    """The rewards that the critics learn: (windows, steps)."""
    noise: Tensor
    """The smoothing noise of the policy's actions: (windows * steps, continuous entries)."""


@torch.no_grad()
def draw_target_inputs(
    actor_critic: ActorCritic,
    windows: Windows,
    planning_cost: PlanningCost | None,
    rng: np.random.Generator,
) -> TargetInputs:
    """Sample the noise, and apply `planning_cost` to the stored transitions."""
    rewards = windows.rewards
    if planning_cost:  # each transition is a plan with a horizon of 1
        transitions = (x.flatten(0, 1)[None] for x in (rewards, windows.labels, windows.actions))
        rewards = planning_cost(*transitions).view_as(rewards)
    noise_shape = rewards.numel(), len(actor_critic.continuous_entries)
    noise = _TARGET_NOISE_STD * rng.standard_normal(noise_shape, np.float32)
    return TargetInputs(
        rewards, torch.from_numpy(noise.clip(-_MAX_TARGET_NOISE, _MAX_TARGET_NOISE))
    )


@torch.no_grad()
def compute_targets(
    network: MDRNN, state: State, windows: Windows, inputs: TargetInputs, trace_decay: float
) -> Tensor:
    """Return the critics' target (windows, steps) for each action, where `state` precedes them.

    Stored rewards are summed, and bootstrap from the target critics at the real states, as in
    Peng's Q(lambda). A window's last state has the value 0 only if the episode terminated there.
    """
    features = []
    for actions, latents in zip(windows.actions.unbind(1), windows.latents.unbind(1), strict=True):
        state = network.observe(state, actions, latents)
        features.append(state.features)
    values = network.get_trainable_actor_critic().compute_value(
        torch.stack(features, dim=1).flatten(0, 1), is_target=True, noise=inputs.noise
    )
    torch.clear_autocast_cache()  # weights cached under no_grad would block later gradients
    next_values = values.view_as(inputs.rewards) * (1 - windows.terminals)
    return compute_lambda_returns(
        inputs.rewards, next_values, windows.valid_mask, network.discount, trace_decay
    )


def compute_lambda_returns(
    rewards: Tensor,
    next_values: Tensor,
    valid_mask: Tensor,
    discount: float,
    trace_decay: float,
    continues: Tensor | None = None,
) -> Tensor:
    """Return the lambda-return of each step. All tensors are shaped (windows, steps).

    `next_values[:, t]` is the value after step t. A window's last valid step bootstraps fully.
    `continues` is the probability that a step does not terminate, by default 1.
    """
    discounts = discount * (torch.ones_like(rewards) if continues is None else continues)
    returns = rewards + discounts * next_values
    weights = discounts[:, :-1] * trace_decay * valid_mask[:, 1:]
    for step in reversed(range(1, rewards.shape[1])):
        returns[:, step - 1] += weights[:, step - 1] * (returns[:, step] - next_values[:, step - 1])
    return returns


def compute_critic_loss(
    actor_critic: ActorCritic, features: Tensor, actions: Tensor, targets: Tensor, masks: Tensor
) -> Tensor:
    """Return the critics' mean squared error at `actions` (n, action), in units of `value_std`.

    A choice that `masks` (n, action) forbids is never observed. A hinge keeps its advantage below
    the executed choice's, so that maximising over choices needs no mask in imagined states.
    """
    values, advantages = actor_critic.evaluate_critics(
        features, actions[:, actor_critic.continuous_entries]
    )
    loss: Tensor | float = 0.0
    if actor_critic.block_sizes:
        executed_advantages = advantages * actions[:, actor_critic.discrete_entries]
        values = values + executed_advantages.sum(dim=2)
        excess = advantages - actor_critic.compute_block_sums(executed_advantages.detach())
        is_masked = ~masks[:, actor_critic.discrete_entries]
        loss = (excess.relu() * is_masked).square().sum(dim=2).mean()
    residuals = values - (targets - actor_critic.value_mean) / actor_critic.value_std
    return residuals.square().mean() + loss


def compute_actor_loss(actor_critic: ActorCritic, features: Tensor) -> Tensor:
    """Return the negative normalised value of the actor's actions at `features` (n, input_size).

    The frozen target critics evaluate them, so the gradient reaches only the actor.
    """
    logits = actor_critic.compute_logits(features := features.detach())
    values = actor_critic.compute_greedy_values(features, actor_critic.squash_logits(logits), True)
    return _SATURATION_PENALTY * logits.square().mean() - values.mean()


def compute_behavior_loss(actor_critic: ActorCritic, features: Tensor, actions: Tensor) -> Tensor:
    """Return the policy's distance from the data's `actions` (n, action) at `features`.

    For continuous entries it is the squared error (TD3+BC; Fujimoto and Gu 2021). For choices it
    is the cross-entropy of the critics' advantages, which lowers those of unseen choices (CQL;
    Kumar et al. 2020).
    """
    continuous_actions, loss = actions[:, actor_critic.continuous_entries], features.new_zeros(())
    if actor_critic.actor:
        policy_actions = actor_critic.squash_logits(actor_critic.compute_logits(features.detach()))
        loss = loss + (policy_actions - continuous_actions).square().mean()
    if actor_critic.block_sizes:
        advantages = actor_critic.evaluate_critics(features, continuous_actions)[1]
        blocks = advantages.split(actor_critic.block_sizes, dim=2)
        log_probabilities = torch.cat([block.log_softmax(dim=2) for block in blocks], dim=2)
        loss = loss - (log_probabilities * actions[:, actor_critic.discrete_entries]).sum(2).mean()
    return loss
