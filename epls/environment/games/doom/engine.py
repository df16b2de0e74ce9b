"""Runs the Doom engine isolated from signals, and removes its files and processes on exit."""

import atexit
import contextlib
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import gymnasium

from epls.environment.env_factory import Env
from epls.environment.games.doom import process_cleanup
from epls.utility.parallel.process_tree import block_interrupts, start_watchdog
from epls.utility.runtime.errors import preserve_signal_handlers


class Engine(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Manages the engine process of a ViZDoom environment, without changing the game.

    On an episode's last step, it returns the previous observation instead of ViZDoom's blank one.
    ViZDoom reports its timeout as both a termination and a truncation. Here it is a truncation,
    unless the player dies on that tic.
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.doom: Any = env.unwrapped.game  # type: ignore[attr-defined]
        self.doom.set_doom_config_path(str(get_scratch_directory() / "engine.ini"))
        self.observation: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        with contextlib.ExitStack() as stack:
            if not self.doom.is_running():
                stack.enter_context(_defer_signals())
                # The engine writes files to its working directory.
                stack.enter_context(contextlib.chdir(get_scratch_directory()))
                stack.callback(self._unlink_shared_memory)
            self.observation, info = self.env.reset(seed=seed)
        return self.observation, info

    def _unlink_shared_memory(self) -> None:
        """Both processes keep their mappings, which the kernel frees however they exit."""
        if self.doom.is_running():
            process_cleanup.unlink_shared_memory(self.doom.get_instance_id())

    def step(self, action: Any) -> Any:
        observation, reward, is_terminated, is_truncated, info = self.env.step(action)
        if not self.doom.is_episode_finished():
            self.observation = observation
        elif is_truncated and self.doom.is_episode_timeout_reached():
            is_terminated = self.doom.is_player_dead()
            is_truncated = not is_terminated
        return self.observation, reward, is_terminated, is_truncated, info

    def close(self) -> None:
        with _defer_signals():
            self.env.close()


@contextlib.contextmanager
def _defer_signals() -> Iterator[None]:
    """Block interrupts, and restore Python's signal handlers afterwards.

    ViZDoom replaces the handlers when an engine starts, and again when it stops.
    """
    with block_interrupts(), preserve_signal_handlers():
        yield


@cache
def get_scratch_directory() -> Path:
    """Return this process's temporary directory for engine files.

    The first call creates it and starts `process_cleanup.py`, which deletes it when this process
    exits.
    """
    directory = Path(tempfile.mkdtemp(prefix="epls_doom_"))
    cleanup_process = start_watchdog(Path(process_cleanup.__file__), str(directory))
    atexit.register(cleanup_process.communicate)
    return directory
