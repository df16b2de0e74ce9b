"""Limits on step counts, far above any useful value, that reject a run that would not finish."""

from enum import Enum

from epls.utility.runtime.errors import InputError


class StepLimit(Enum):
    """A maximum count, and its unit."""

    MODEL_STEPS = 100_000_000, "model steps per decision"
    SEQUENTIAL_MODEL_STEPS = 500_000, "sequential model steps per decision"
    GRADIENT_STEPS = 100_000_000, "gradient steps"
    ROUNDS = 100_000, "epochs, iterations or generations"


def check_step_count(config_keys: str, step_count: int, limit: StepLimit) -> None:
    """Raise `InputError`, naming `config_keys`, if `step_count` exceeds `limit`."""
    max_count, unit = limit.value
    if step_count > max_count:
        raise InputError(
            f"This run would not finish in a practical time: it needs {step_count:,} {unit}, and "
            f"the limit is {max_count:,}. Lower {config_keys}."
        )
