"""Settings of imagined rollouts."""

from epls.utility.config.settings import Hashed, Positive, Settings


class SimulationSettings(Settings):
    temperature: Hashed[Positive | None] = None
    """Temperature at which imagined rollouts sample the MDRNN's mixture. By default, plans are
    evaluated on the mixture's mean."""
