"""Evolves attention keys so that the positions of the top patches predict a teacher's actions.

When all queries are equal, a patch's rank depends on one linear function of its pixels. A candidate
is therefore evaluated on about a thousand frames in a few milliseconds, with no environment step
and no attention matrix.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from epls.policies.attention.network import AttentionNetwork
from epls.policies.attention.settings import WarmStartSettings
from epls.tuning.settings import StrategySettings
from epls.tuning.strategies.registry import build_strategy
from epls.utility.numerics.seeds import create_rng

_COMPONENT_COUNT, _MAX_FRAMES, _FRAMES_PER_EVALUATION = 32, 6000, 1200
_POPULATION_SIZE, _INITIAL_BATCH_COUNT = 24, 5
_KNOT_COUNT = 9


def search_keys(
    network: AttentionNetwork,
    frames: np.ndarray,
    expert_actions: np.ndarray,
    settings: WarmStartSettings,
    seed: int,
) -> list[np.ndarray]:
    """Return `settings.keys` key vectors from independent searches.

    Each is shaped (3 * patch_size**2,) and scaled so that its patch scores have a standard
    deviation of 1. `frames` is (n, height, width, 3) and `expert_actions` is (n, action_size).
    """
    rng = create_rng(seed, "first key")
    frame_indices = rng.permutation(len(frames))[:_MAX_FRAMES]
    frames, targets = (
        network.crop_frames(frames[frame_indices]),
        torch.from_numpy(expert_actions[frame_indices]),
    )
    basis = _compute_principal_components(_extract_patches(network, frames[:300]).flatten(0, 2))
    chunks = np.array_split(frames, -(-len(frames) // 100))
    patches = torch.cat([_extract_patches(network, chunk) @ basis for chunk in chunks])

    def evaluate_keys(keys: np.ndarray) -> np.ndarray:
        sample_indices = rng.permutation(len(frames))[:_FRAMES_PER_EVALUATION]
        return _compute_explained_variance(
            network, keys, patches[sample_indices], targets[sample_indices]
        )

    key_vectors = []
    for _ in range(settings.keys):
        coefficients = _optimize_key(evaluate_keys, basis.shape[1], settings.key_generations, rng)
        key = torch.from_numpy(coefficients).float()
        key_vectors.append((basis @ key / ((patches @ key).std() + 1e-6)).numpy())
    return key_vectors


def _optimize_key(
    evaluate_keys: Callable[[np.ndarray], np.ndarray],
    size: int,
    generations: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Maximize `evaluate_keys` with CMA-ES from the best of some random keys. Return the mean."""
    samples = rng.standard_normal((_INITIAL_BATCH_COUNT, _POPULATION_SIZE, size))
    initial_mean = samples.reshape(-1, size)[
        np.concatenate([evaluate_keys(batch) for batch in samples]).argmax()
    ]
    settings = StrategySettings(population_size=_POPULATION_SIZE, sigma=0.5)
    strategy = build_strategy(initial_mean, settings, int(rng.integers(2**31)))
    for _ in range(generations):
        strategy.tell(evaluate_keys(strategy.ask()))
    return strategy.mean


def _extract_patches(network: AttentionNetwork, frames: np.ndarray) -> Tensor:
    """Return flattened patches in [0, 1], shaped (frames, rows, columns, 3 * patch_size**2)."""
    window = network.settings.patch_size, network.settings.stride
    windows = torch.from_numpy(frames).unfold(1, *window).unfold(2, *window)
    return windows.permute(0, 1, 2, 4, 5, 3).flatten(3).float() / 255


def _compute_principal_components(patches: Tensor) -> Tensor:
    """Return the top principal components of `patches`, as columns, with regularized whitening."""
    variances, eigenvectors = torch.linalg.eigh(patches.T.cov().double())
    variances, eigenvectors = variances[-_COMPONENT_COUNT:], eigenvectors[:, -_COMPONENT_COUNT:]
    return (eigenvectors * (variances + variances.median() + 1e-9).rsqrt()).float()


def _compute_explained_variance(
    network: AttentionNetwork, keys: np.ndarray, patches: Tensor, targets: Tensor
) -> np.ndarray:
    """Return, per key, the R-squared of a ridge regression from patch positions to `targets`.

    The regressors are the top patches' coordinates, and piecewise-linear basis functions of their
    means.
    """
    frame_count, rows, columns, _ = patches.shape
    unit_keys = torch.nn.functional.normalize(torch.from_numpy(keys).float())
    scores = (unit_keys @ patches.flatten(0, 2).T).view(len(keys), frame_count, -1)
    top_indices = (
        scores.sub_(1e-6 * torch.arange(rows * columns)).topk(network.settings.top_patches).indices
    )
    y, x = 2 * (top_indices // columns) / rows - 1, 2 * (top_indices % columns) / columns - 1
    means = torch.stack([y.mean(-1), x.mean(-1), x[..., :3].mean(-1)], dim=-1)
    hat_features = (
        1 - (means[..., None] - torch.linspace(-1, 1, _KNOT_COUNT)).abs() * (_KNOT_COUNT - 1) / 2
    ).relu()
    inputs, targets = torch.cat([y, x, hat_features.flatten(2)], dim=-1), targets - targets.mean(0)
    regularized_gram = inputs.mT @ inputs + torch.eye(inputs.shape[-1])
    residuals = inputs @ torch.linalg.solve(regularized_gram, inputs.mT @ targets) - targets
    return (1 - residuals.square().sum((1, 2)) / (targets.square().sum() + 1e-9)).numpy()
