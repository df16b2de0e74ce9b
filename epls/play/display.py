"""Detects whether a display is available."""

import pygame

from epls.play.settings import VisualizationSettings


def should_open_window(settings: VisualizationSettings) -> bool:
    """Return whether `settings.is_render` is set and pygame has a real video driver."""
    if not settings.is_render:
        return False
    try:
        pygame.display.init()
    except pygame.error:
        return False
    return pygame.display.get_driver() not in ("offscreen", "dummy")
