"""Rejects or reports episodes from which a world model could learn nothing."""

import logging
from collections.abc import Mapping, Sequence

from epls.environment.components import GameComponents
from epls.environment.observation_parts import ImagePart, RenderingPart
from epls.utility.runtime.errors import InputError
from epls.utility.storage.episodes import StoredEpisode, count_decisions, has_reward
from epls.utility.storage.observation_statistics import ArrayStatistics

logger = logging.getLogger(__name__)

_MIN_PIXEL_RANGE = 16  # of 255


def check_observations(game: GameComponents, statistics: Mapping[str, ArrayStatistics]) -> None:
    """Raise `InputError` if the whole input is one constant image, or an image is nearly blank.

    Any other constant part gets a warning: it may be idle under random play, or truly fixed.
    """
    adapter = game.observation_adapter
    parts = dict(zip(adapter.spec, adapter.parts, strict=True))
    constant_names = [part.name for key, part in parts.items() if statistics[key].is_constant]
    has_image = any(isinstance(part, ImagePart) for part in parts.values())
    if constant_names:
        summary = f"{game.id}: {', '.join(constant_names)} is constant in all episodes"
        if has_image and len(constant_names) == len(parts):
            raise InputError(
                f"{summary}, so the agent would observe nothing. Check the environment's "
                "observations and rendering, or select others with real_environment.observation."
            )
        logger.warning(f"{summary}, so it tells the agent nothing.")
    for key, part in parts.items():
        low, high = int(statistics[key].minimum.min()), int(statistics[key].maximum.max())
        if (
            isinstance(part, ImagePart)
            and not isinstance(part, RenderingPart)
            and part.name not in (*constant_names, *game.env_factory.config.adapter_settings.parts)
            and high - low < _MIN_PIXEL_RANGE
        ):
            unit = (part.high - part.low) / 255
            raise InputError(
                f'{game.id}: the image "{part.name}" only has values from about '
                f"{part.low + low * unit:.3g} to {part.low + high * unit:.3g}, but its space spans "
                f"{part.low:g} to {part.high:g}, so it would look blank. Set {part.settings_key}."
                f"range to its real [lowest, highest] or, for a grid of symbols, "
                f"{part.settings_key}.kind to categorical."
            )


def has_reward_signal(episodes: Sequence[StoredEpisode]) -> bool:
    """Return whether any two rewards differ or any episode terminates: else all actions tie."""
    return any(
        episode.info.is_terminated or (episode.rewards != episodes[0].rewards[0]).any()
        for episode in episodes
    )


def warn_if_unrewarded(game: GameComponents, episodes: Sequence[StoredEpisode]) -> None:
    """Warn if every reward in `episodes` is 0."""
    if not has_reward(episodes):
        decision_count = count_decisions(episodes)
        logger.warning(
            f"No reward was ever seen: it is 0 in all {decision_count:,} decisions of {game.id}, "
            "so the model cannot tell good actions from bad ones."
        )
