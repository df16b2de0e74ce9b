"""The memory estimate of an evolution strategy. This module does not import torch."""

from epls.policies.settings import PolicySettings
from epls.utility.runtime.memory import check_memory


def check_population_memory(settings: PolicySettings, weight_count: int) -> None:
    """Raise `InputError` if the strategy's estimated memory use exceeds the available memory."""
    population_size = settings.strategy.population_size
    has_full_covariance = settings.strategy.name == "cma" and not settings.strategy.is_diagonal_for(
        weight_count
    )
    check_memory(
        {
            "the policy's size or policy.strategy.population_size": 32
            * weight_count
            * population_size,
            "the policy's size, or set policy.strategy.is_diagonal": 32
            * weight_count**2
            * has_full_covariance,
            "policy.episodes": 16 * settings.episodes * population_size,
        }
    )
