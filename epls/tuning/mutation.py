"""Mutation operators. Each maps plans (episodes, count, horizon, action) to mutants."""

import numpy as np

from epls.tuning.genetic import build_decay_matrix
from epls.tuning.operator_registry import register_operator
from epls.tuning.settings import EvolutionSettings
from epls.utility.numerics.seeds import BatchedRng
from epls.utility.spaces.actions import ActionSpace


@register_operator("mutation", "correlated")
def add_correlated_noise(
    plans: np.ndarray,
    space: ActionSpace,
    batched_rng: BatchedRng,
    *,
    settings: EvolutionSettings,
    progress: float,
) -> np.ndarray:
    """Add Gaussian noise at a non-empty random subset of steps, decaying over the later steps.

    Its standard deviation shrinks geometrically as `progress` goes from 0 to 1.
    """
    is_independent, is_forced = _sample_step_masks(plans, settings, batched_rng)
    std = settings.mutation_strength * settings.mutation_shrink**progress
    noise = batched_rng.normal(*plans.shape[1:]) * (is_independent | is_forced)[..., None] * std
    decay = build_decay_matrix(plans.shape[2], settings.mutation_correlation)
    return space.perturb_actions(plans, decay @ noise)


@register_operator("mutation", "single_uniform")
def resample_one_step(
    plans: np.ndarray, space: ActionSpace, batched_rng: BatchedRng, *, settings: EvolutionSettings
) -> np.ndarray:
    """Resample one random step of each plan with probability `mutation_probability`."""
    is_independent, is_forced = _sample_step_masks(plans, settings, batched_rng)
    return _resample_steps(plans, is_independent & is_forced, space, batched_rng)


@register_operator("mutation", "all_uniform")
def resample_each_step(
    plans: np.ndarray, space: ActionSpace, batched_rng: BatchedRng, *, settings: EvolutionSettings
) -> np.ndarray:
    """Resample each step independently with probability `mutation_probability`."""
    is_independent, _ = _sample_step_masks(plans, settings, batched_rng)
    return _resample_steps(plans, is_independent, space, batched_rng)


@register_operator("mutation", "subset_mutation")
def resample_nonempty_subset(
    plans: np.ndarray, space: ActionSpace, batched_rng: BatchedRng, *, settings: EvolutionSettings
) -> np.ndarray:
    """Resample one random step, and each other step with probability `mutation_probability`."""
    is_independent, is_forced = _sample_step_masks(plans, settings, batched_rng)
    return _resample_steps(plans, is_independent | is_forced, space, batched_rng)


def _sample_step_masks(
    plans: np.ndarray, settings: EvolutionSettings, batched_rng: BatchedRng
) -> tuple[np.ndarray, np.ndarray]:
    """Return a Bernoulli(`mutation_probability`) and a one-hot mask: (episodes, count, horizon)."""
    _, count, horizon, _ = plans.shape
    samples = batched_rng.uniform(count, horizon + 1)
    is_forced = np.arange(horizon) == (samples[..., horizon:] * horizon).astype(int)
    return samples[..., :horizon] < settings.mutation_probability, is_forced


def _resample_steps(
    plans: np.ndarray, mask: np.ndarray, space: ActionSpace, batched_rng: BatchedRng
) -> np.ndarray:
    return np.where(mask[..., None], space.sample(batched_rng, *plans.shape[1:3]), plans)
