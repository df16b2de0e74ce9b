"""Finds out whether two instances of an environment can run side by side in one process.

They cannot if they share state, such as one simulator or a global random generator, or if the
second fails to start.
"""

import logging
from contextlib import ExitStack

import numpy as np

from epls.environment.components import GameComponents
from epls.environment.episode_runner import EpisodeRunner, RolloutSettings
from epls.utility.numerics.seeds import EVALUATION_SEED_COUNT, BatchedRng, create_rng
from epls.utility.storage.episodes import Episode

logger = logging.getLogger(__name__)

_DECISION_COUNT = 32


def are_instances_independent(game: GameComponents, settings: RolloutSettings) -> bool:
    """Return whether an episode is the same beside another one as it is alone.

    The test plays three short episodes, once per `game.env_factory`. Under a step budget it is not
    run, and an untested environment counts as dependent.
    """
    factory = game.env_factory
    if factory.has_independent_instances is None and settings.max_frames is None:
        expected = _play_interleaved(game, instance_count=1)
        try:
            actual = _play_interleaved(game, instance_count=2)
        except Exception as error:  # one instance ran, so the second is the cause
            logger.debug(f"A second instance of {game.id} failed: {error!r}")
            factory.has_independent_instances = False
        else:
            factory.has_independent_instances = _are_equal(expected, actual)
    return bool(factory.has_independent_instances)


def _play_interleaved(game: GameComponents, instance_count: int) -> Episode:
    """Step `instance_count` episodes in turn with seeded random actions, and return the first."""
    settings = RolloutSettings(None, max_decisions=_DECISION_COUNT)
    seeds = range(EVALUATION_SEED_COUNT, EVALUATION_SEED_COUNT + instance_count)
    rng = BatchedRng([create_rng("independence", seed) for seed in seeds])
    with ExitStack() as stack:
        runners = [stack.enter_context(EpisodeRunner(game, seed, settings)) for seed in seeds]
        while not runners[0].is_done:
            for runner, action in zip(runners, game.action_space.sample(rng), strict=True):
                if not runner.is_done:
                    runner.step(action)
        return runners[0].to_episode()


def _are_equal(expected: Episode, actual: Episode) -> bool:
    return np.array_equal(expected.rewards, actual.rewards) and all(
        np.array_equal(array, actual.observations[key])
        for key, array in expected.observations.items()
    )
