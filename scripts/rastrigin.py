"""Compares the evolution strategies on Rastrigin's function in 100 dimensions, and plots them.

python -m scripts.rastrigin PICTURE.png
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np

import epls
from epls.utility.media.plots import create_figure, encode_figure
from epls.utility.storage.files import write_bytes

DIMENSION_COUNT, GENERATION_COUNT, SEEDS = 100, 4000, range(5)
SHARED_SETTINGS: dict[str, Any] = {
    "population_size": 101,
    "sigma": 0.5,
    "is_ranked": False,
    "learning_rate": 0.1,
}
STRATEGY_SETTINGS: dict[str, dict[str, Any]] = {
    "CMA-ES": {"name": "cma"},
    "GA": {"name": "ga"},
    "PEPG": {"name": "pepg"},
    "SES": {"name": "ses"},
    "OpenES": {"name": "openes", "is_mirrored": False},
    "OpenES, mirrored": {"name": "openes", "population_size": 102},
}


def evaluate_rastrigin(points: np.ndarray) -> np.ndarray:
    """Return the negated, shifted Rastrigin function of `points`, shaped (..., dimensions).

    The maximum is 0, where every coordinate is 10.
    """
    offsets = points - 10
    return -(10 + offsets**2 - 10 * np.cos(2 * np.pi * offsets)).sum(axis=-1)


def run_strategy(settings: dict[str, Any], seed: int) -> list[float]:
    """Return the best fitness found so far after each generation."""
    strategy = epls.make_strategy(DIMENSION_COUNT, seed=seed, **SHARED_SETTINGS | settings)
    curve = []
    for _ in range(GENERATION_COUNT):
        strategy.tell(evaluate_rastrigin(strategy.ask()))
        curve.append(strategy.result().best_fitness)
    return curve


def main(output_path: Path) -> None:
    figure, (axes,) = create_figure()
    for label, settings in STRATEGY_SETTINGS.items():
        curves = np.array([run_strategy(settings, seed) for seed in SEEDS])
        final_values = ", ".join(f"{value:.1f}" for value in curves[:, -1])
        print(f"{label}: median {np.median(curves[:, -1]):.1f} of {final_values}", flush=True)
        axes.plot(np.median(curves, axis=0), label=label)
    axes.set(xlabel="Generation", ylabel="Best fitness, median of the seeds", ylim=(-1500, 0))
    axes.legend()
    write_bytes(output_path, encode_figure(figure))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
