"""Stores the episodes of manual play, in the .npz format that the `dataset` setting reads."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from epls.environment.episode_runner import EpisodeRunner
from epls.environment.native_batches import stack_values
from epls.environment.observation_parts import RenderingPart
from epls.utility.storage.files import write_bytes
from epls.utility.storage.logged_episodes import LoggedEpisode


class EpisodeRecorder:
    """Writes each episode in which the user made a decision to `directory`."""

    def __init__(self, directory: Path, name_prefix: str) -> None:
        self.directory, self.name_prefix = directory, name_prefix
        self.paths: list[Path] = []
        self._runner: EpisodeRunner | None = None
        self._observations: list[Any] = []
        self._renderings: list[np.ndarray] = []
        self._is_manual = False

    @contextmanager
    def record_episode(self, runner: EpisodeRunner) -> Iterator[None]:
        """Record `runner`. An episode that is quit or restarted is kept up to that point."""
        self._runner, self._observations, self._renderings = runner, [], []
        self._is_manual = False
        self.record_decision(is_manual=False)
        try:
            yield
        finally:
            if self._is_manual:
                self._write_episode(runner)

    def record_decision(self, is_manual: bool) -> None:
        """Record the observation that the latest decision led to."""
        assert self._runner
        runner, adapter = self._runner, self._runner.game.observation_adapter
        self._is_manual |= is_manual
        self._observations.append(copy.deepcopy(runner.raw_observation))
        if adapter.reads_rendering:
            image = runner.adapter_input[-1] if len(adapter.parts) > 1 else runner.adapter_input
            self._renderings.append(RenderingPart(runner.game.id).convert_value(image))

    def _write_episode(self, runner: EpisodeRunner) -> None:
        count, game = len(self._observations) - 1, runner.game
        commands = list(map(game.action_adapter.to_command, runner.actions[:count]))
        episode = LoggedEpisode(
            stack_values(self._observations, (count + 1,)),
            stack_values(commands, (count,)),
            np.array(runner.rewards[:count]),
            bool(runner.is_terminated) and len(runner.commands) == count,
            renderings=np.array(self._renderings) if self._renderings else None,
            action_repeat=game.action_repeat,
        )
        self.paths.append(self.directory / f"{self.name_prefix}_{len(self.paths) + 1:03}.npz")
        write_bytes(self.paths[-1], episode.serialize())
