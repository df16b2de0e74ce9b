"""The base class of the evolution strategies. Higher fitness is better."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from epls.tuning.settings import StrategySettings
from epls.utility.numerics.seeds import create_rng
from epls.utility.runtime.errors import InputError

_COMMON_ATTRIBUTES = ("generation", "best", "best_fitness", "latest_fitness")


class Result(NamedTuple):
    """A snapshot of a search. `sigma` is averaged over the coordinates."""

    best: np.ndarray
    """The fittest candidate so far. With noisy fitness it is usually an outlier: use `mean`."""
    best_fitness: float
    mean: np.ndarray
    """The current mean of the search distribution."""
    latest_fitness: float
    """The maximum fitness in the latest generation."""
    sigma: float


class Strategy(ABC):
    """Maximises a black-box function of a vector through alternating `ask` and `tell` calls."""

    state_attributes: tuple[str, ...] = ("mean", "sigma")
    """Names of the attributes that the subclass updates, which are also their checkpoint keys."""
    mean: np.ndarray
    sigma: Any

    def __init__(self, initial_mean: np.ndarray, settings: StrategySettings, seed: int) -> None:
        self.settings, self.seed, self.generation = settings, seed, 0
        self.mean, self.sigma = initial_mean.astype(float), settings.sigma
        self.best, self.best_fitness, self.latest_fitness = self.mean, -np.inf, -np.inf
        self._pending_candidates: np.ndarray | None = None

    @abstractmethod
    def _sample_candidates(self, rng: np.random.Generator) -> np.ndarray: ...

    @abstractmethod
    def _update_distribution(self, candidates: np.ndarray, fitness: np.ndarray) -> None: ...

    def ask(self) -> np.ndarray:
        """Return the candidates (population_size, parameters), which are the same until `tell`."""
        if self._pending_candidates is None:
            self._pending_candidates = self._sample_candidates(
                create_rng(self.seed, "strategy", self.generation)
            )
        return self._pending_candidates.copy()

    def tell(self, fitness: ArrayLike) -> None:
        """Update the search from `fitness` (population_size,), in the order of `ask`."""
        candidates, fitness_values = self._pending_candidates, np.asarray(fitness, float)
        if candidates is None:
            raise InputError("Call ask before each tell.")
        if fitness_values.shape != candidates.shape[:1]:
            raise InputError(
                f"tell takes {len(candidates)} fitness values, "
                f"but fitness has shape {fitness_values.shape}."
            )
        if not np.isfinite(fitness_values).all():
            raise InputError(
                f"The fitness of candidate {np.isfinite(fitness_values).argmin()} is not finite."
            )
        self.latest_fitness = float(fitness_values.max())
        if self.latest_fitness > self.best_fitness:
            self.best, self.best_fitness = (
                candidates[fitness_values.argmax()].copy(),
                self.latest_fitness,
            )
        penalties = self.settings.weight_penalty * np.square(candidates).mean(axis=1)
        self._update_distribution(candidates, fitness_values - penalties)
        self._pending_candidates, self.generation = None, self.generation + 1

    def result(self) -> Result:
        best, mean, sigma = self.best.copy(), self.mean.copy(), float(np.mean(self.sigma))
        return Result(best, self.best_fitness, mean, self.latest_fitness, sigma)

    def move_to(self, vector: np.ndarray) -> None:
        """Set the mean to `vector`, and discard the candidates of a pending `ask`."""
        self.mean, self._pending_candidates = vector.astype(float), None

    def get_state(self) -> dict[str, np.ndarray]:
        """Return the arrays from which `restore_state` resumes the search exactly."""
        return self._read_attributes([*_COMMON_ATTRIBUTES, *self.state_attributes])

    def restore_state(self, state: Mapping[str, np.ndarray]) -> None:
        self._write_attributes([*_COMMON_ATTRIBUTES, *self.state_attributes], state)
        self._pending_candidates = None

    def _read_attributes(self, dotted_names: Sequence[str]) -> dict[str, np.ndarray]:
        return {name: np.array(attrgetter(name)(self)) for name in dotted_names}

    def _write_attributes(
        self, dotted_names: Sequence[str], state: Mapping[str, np.ndarray]
    ) -> None:
        for name in dotted_names:
            owner_path, _, attribute = name.rpartition(".")
            value = state[name].copy() if state[name].ndim else state[name].item()
            setattr(attrgetter(owner_path)(self) if owner_path else self, attribute, value)

    def _decay_sigma(self) -> None:
        min_sigma = min(self.settings.sigma, self.settings.sigma_floor)
        self.sigma = np.maximum(self.sigma * self.settings.sigma_decay, min_sigma)

    def _select_elite_indices(self, fitness: np.ndarray) -> np.ndarray:
        elite_count = max(round(self.settings.elite_share * len(fitness)), 2)
        return np.argsort(-fitness, kind="stable")[:elite_count]
