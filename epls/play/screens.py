"""Outputs for a `View`: a window with keyboard input, or a video file."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol, cast

import numpy as np
import pygame

from epls.play.view import CANVAS_SIZE, View

_MAX_LAG_SECONDS = 0.2  # the largest delay that frame pacing catches up on


@dataclass
class Keys:
    """The keyboard state, as pygame key names."""

    held: set[str] = field(default_factory=set)
    pressed: list[str] = field(default_factory=list)
    """The queue of unhandled key presses, including keys that were already released."""


class Screen(Protocol):
    """Displays a `View` and reports keyboard input."""

    keys: Keys

    def show(self, view: View) -> None: ...


class Window:
    """A pygame window paced at `frames_per_second`."""

    def __init__(self, frames_per_second: int) -> None:
        self.frame_period = 1 / frames_per_second
        self._open_display()

    def _open_display(self) -> None:
        pygame.display.init()
        pygame.display.set_caption("EPLS")
        pygame.display.set_mode(CANVAS_SIZE)
        self.keys, self.frame_deadline = Keys(), time.monotonic()

    def close(self) -> None:
        pygame.display.quit()

    def show(self, view: View) -> None:
        """Wait for the frame deadline, display `view`, and update `keys` from pygame's events."""
        if pygame.display.get_surface() is None:  # `env.close` may call `pygame.quit`
            self._open_display()
        # Deadline-based pacing lets fast frames compensate for the one that includes planning.
        self.frame_deadline = max(
            self.frame_deadline + self.frame_period, time.monotonic() - _MAX_LAG_SECONDS
        )
        time.sleep(max(self.frame_deadline - time.monotonic(), 0))
        cast(pygame.Surface, pygame.display.get_surface()).blit(view.canvas, (0, 0))
        pygame.display.flip()
        for event in pygame.event.get():
            if event.type == pygame.QUIT:
                self.keys.pressed.append("q")
            elif event.type == pygame.KEYDOWN:
                self.keys.held.add(pygame.key.name(event.key))
                self.keys.pressed.append(pygame.key.name(event.key))
            elif event.type == pygame.KEYUP:
                self.keys.held.discard(pygame.key.name(event.key))


@dataclass
class VideoSink:
    """Passes each frame to `write_frame`, without pacing or keyboard input."""

    write_frame: Callable[[np.ndarray], None]
    keys: Keys = field(default_factory=Keys)

    def show(self, view: View) -> None:
        self.write_frame(view.get_pixels())
