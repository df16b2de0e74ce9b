"""CMA-ES, through the `cma` package."""

import logging
from collections.abc import Mapping

import cma
import numpy as np

from epls.tuning.settings import StrategySettings
from epls.tuning.strategies.strategy import Strategy

logger = logging.getLogger(__name__)

_VERIFIED_RELEASE = "4.6.0"
# Rounding errors dominate once sigma has grown or shrunk by this factor.
_MAX_SIGMA_RATIO = 1e6
_SEARCH_ATTRIBUTES = (
    *("mean", "sigma", "pc", "pc2", "countiter", "countevals", "itereigenupdated"),
    *("_sigma_rescaled_by", "sigma_vec.scaling", "sigma_vec.is_identity", "sigma_vec.dim"),
    *("adapt_sigma.ps", "adapt_sigma._ps_updated_iteration", "adapt_sigma.delta"),
)
_COVARIANCE_ATTRIBUTES = ("C", "B", "D", "last_update", "count_tell", "count_eigen")


class CmaEs(Strategy):
    """CMA-ES (Hansen 2016), restarted from its mean when the step size collapses or diverges.

    `cma` serialises only with pickle, which can execute code on load, so a checkpoint stores its
    private attributes. With a `cma` release for which they are not verified, a checkpoint stores
    only the mean and the step size, and a resumed search relearns its covariance matrix.
    """

    def __init__(self, initial_mean: np.ndarray, settings: StrategySettings, seed: int) -> None:
        super().__init__(initial_mean, settings, seed)
        self.is_verified_release = cma.__version__.partition(" ")[0] == _VERIFIED_RELEASE
        self._restart_search(settings.sigma)

    def _list_private_attributes(self) -> list[str]:
        covariance_names = (
            () if self.settings.is_diagonal_for(len(self.mean)) else _COVARIANCE_ATTRIBUTES
        )
        return [
            f"search.{name}"
            for name in (*_SEARCH_ATTRIBUTES, *(f"sm.{name}" for name in covariance_names))
        ]

    def _restart_search(self, sigma: float) -> None:
        self.sigma = sigma
        options = {
            "popsize": self.settings.population_size,
            "CMA_diagonal": self.settings.is_diagonal_for(len(self.mean)),
            "CMA_mirrors": 0,
            "AdaptSigma": cma.sigma_adaptation.CMAAdaptSigmaCSA,
            "randn": lambda *shape: self._rng.standard_normal(shape),
            "seed": np.nan,  # does not reseed NumPy's global RNG
            "verbose": -9,
        }
        self.search = cma.CMAEvolutionStrategy(self.mean, self.sigma, options)
        if self.is_verified_release:
            self.search.adapt_sigma.initialize(self.search)

    def get_state(self) -> dict[str, np.ndarray]:
        private_names = self._list_private_attributes() if self.is_verified_release else []
        return super().get_state() | self._read_attributes(private_names)

    def restore_state(self, state: Mapping[str, np.ndarray]) -> None:
        if not (self.is_verified_release and "search.countiter" in state):
            logger.warning(
                f"CMA-ES resumes exactly only with cma {_VERIFIED_RELEASE}. It continues from the "
                "stored mean and step size, with a reinitialised covariance matrix."
            )
            super().restore_state(state)
            self._restart_search(self.sigma)
            return
        self._restart_search(self.settings.sigma)
        if state["search.countiter"]:  # `cma` completes its initialisation in the first generation
            self.tell(np.arange(len(self.ask())))
        super().restore_state(state)
        self._write_attributes(self._list_private_attributes(), state)

    def move_to(self, vector: np.ndarray) -> None:
        super().move_to(vector)
        self.search.mean = self.mean.copy()

    def _sample_candidates(self, rng: np.random.Generator) -> np.ndarray:
        self._rng = rng
        return np.array(self.search.ask())

    def _update_distribution(self, candidates: np.ndarray, fitness: np.ndarray) -> None:
        self.search.tell(list(candidates), (-fitness).tolist())
        if self.is_verified_release and hasattr(self.search.sm, "B"):
            # Rounding depends on the memory layout, which a checkpoint does not store.
            self.search.sm.B = np.ascontiguousarray(self.search.sm.B)
        self.mean, self.sigma = self.search.mean.copy(), float(self.search.stds.mean())
        if not 1 / _MAX_SIGMA_RATIO < self.sigma / self.settings.sigma < _MAX_SIGMA_RATIO:
            self._restart_search(self.settings.sigma)
