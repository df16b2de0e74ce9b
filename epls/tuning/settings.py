"""Settings of the genetic operators, NTBEA and the evolution strategies."""

from typing import Annotated, Literal

from pydantic import Field

from epls.tuning.operator_registry import OPERATORS
from epls.tuning.strategies.registry import STRATEGIES
from epls.utility.config.settings import (
    LOWER_CASE,
    Count,
    Hashed,
    NonNegative,
    NonNegativeInt,
    OneOf,
    Positive,
    Settings,
    UnitInterval,
)

Operator = Literal["crossover", "mutation", "crossover_mutation"]


class EvolutionSettings(Settings):
    """The genetic operators of RHEA and RMHC."""

    selection_method: Hashed[Annotated[str, LOWER_CASE, OneOf(OPERATORS["selection"])]] = (
        "tournament"
    )
    """Operator with which RHEA selects the two parents of a child."""
    genetic_operator: Hashed[Annotated[Operator, LOWER_CASE]] = "crossover_mutation"
    """Variation operators with which RHEA creates a child. `mutation` mutates the fitter parent."""
    crossover_method: Hashed[Annotated[str, LOWER_CASE, OneOf(OPERATORS["crossover"])]] = "uniform"
    """RHEA's crossover operator: uniform, one-point or two-point."""
    mutation_method: Hashed[Annotated[str, LOWER_CASE, OneOf(OPERATORS["mutation"])]] = "correlated"
    """Mutation operator. `correlated` adds temporally correlated Gaussian noise; the other built-in
    operators resample whole actions uniformly."""
    mutation_probability: Hashed[UnitInterval] = 0.2
    """Probability that a step of a plan mutates."""
    mutation_strength: Hashed[Positive] = 0.6
    """Standard deviation of `correlated` noise in the first generation, for actions in [-1, 1]."""
    mutation_shrink: Hashed[UnitInterval] = 0.3
    """Fraction of `mutation_strength` that remains in the last generation."""
    mutation_correlation: Hashed[UnitInterval] = 0.6
    """Fraction of `correlated` noise that propagates from one step to the next."""
    tournament_percentage: Hashed[UnitInterval] = 0.5
    """Fraction of the population sampled for a tournament, whose two fittest become the parents."""
    random_seed: Hashed[NonNegativeInt | None] = None
    """Seed of the planner, independent of the rest of the run. Defaults to `seed`."""


class BanditSettings(Settings):
    """Hyperparameters of NTBEA."""

    iterations: Hashed[Count] = 100
    """Number of NTBEA iterations, each of which evaluates one configuration."""
    mutation_point_probability: Hashed[UnitInterval] = 0.5
    """Probability that a neighbour resamples each dimension. One random dimension always
    changes."""
    explore_rate: Hashed[NonNegative] = 2.0
    """Weight of the exploration bonus, in standard deviations of the scores observed so far."""
    ucb_random_noise: Hashed[Positive] = 0.5
    """Epsilon that is added to each arm's evaluation count in the exploration bonus."""
    eval_neighbours: Hashed[Annotated[int, Field(ge=1, le=10_000)]] = 50
    """Number of neighbours from which the next point is selected by upper confidence bound."""
    is_random_search: Hashed[bool] = False
    """Run NTBEA's baseline instead: sample points uniformly, and select the best-scoring one."""


class StrategySettings(Settings):
    """The evolution strategy and its hyperparameters."""

    name: Hashed[Annotated[str, LOWER_CASE, OneOf(STRATEGIES)]] = "cma"
    """Name of the evolution strategy."""
    population_size: Hashed[Annotated[int, Field(ge=4, le=100_000)]] = 32
    """Number of candidates in each generation."""
    sigma: Hashed[Positive] = 0.1
    """Initial standard deviation of the candidates around the initial vector."""
    sigma_decay: Hashed[Annotated[float, Field(gt=0, le=1)]] = 0.999
    """Factor applied to sigma after each generation. CMA-ES adapts its own step size instead."""
    sigma_floor: Hashed[Positive] = 0.01
    """Lower bound of sigma. CMA-ES ignores it."""
    weight_penalty: Hashed[NonNegative] = 0.0
    """L2 penalty: this coefficient times a candidate's mean squared value is subtracted from its
    fitness before any ranking."""
    is_ranked: Hashed[bool] = True
    """OpenES, PEPG and SES: use centred ranks instead of standardised fitness values."""
    is_mirrored: Hashed[bool] = True
    """OpenES: use mirrored (antithetic) sampling. PEPG and SES always do."""
    learning_rate: Hashed[Positive] = 0.01
    """OpenES and PEPG: Adam's initial learning rate."""
    learning_rate_decay: Hashed[Annotated[float, Field(gt=0, le=1)]] = 0.9999
    """Factor applied to the learning rate after each generation."""
    learning_rate_floor: Hashed[NonNegative] = 0.001
    """Lower bound of the decayed learning rate."""
    sigma_learning_rate: Hashed[NonNegative] = 0.2
    """PEPG and SES: learning rate of the per-coordinate standard deviations."""
    elite_share: Hashed[Annotated[float, Field(gt=0, le=0.5)]] = 0.1
    """GA and SES: fraction of the population selected as elites. There are at least two."""
    is_diagonal: Hashed[bool | None] = None
    """CMA-ES: adapt only the diagonal of the covariance matrix. By default, true above 500
    parameters."""

    def is_diagonal_for(self, size: int) -> bool:
        """Return whether CMA-ES uses a diagonal covariance matrix for `size` parameters."""
        return size > 500 if self.is_diagonal is None else self.is_diagonal
