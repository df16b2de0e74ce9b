"""Runs batches of episodes in parallel on a worker pool."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

from epls.environment.agent import Agent
from epls.environment.components import GameComponents
from epls.environment.episode_runner import RolloutSettings
from epls.environment.lockstep import play_episodes
from epls.utility.parallel.workers import Workers
from epls.utility.runtime.progress import ProgressBar
from epls.utility.storage.episodes import Episode, StoredEpisode, open_intact_episodes
from epls.utility.storage.files import write_bytes

type BatchJob[Result] = Callable[[Sequence[int]], Sequence[Result]]
"""Maps a batch of episode seeds to one result per seed."""


@dataclass(frozen=True)
class RolloutRunner:
    """Splits seeds into batches before dispatch, so that results do not depend on `cores`."""

    workers: Workers
    cores: int | None
    batch_size: int

    def map_seeds[Result](self, job: BatchJob[Result], seeds: Sequence[int]) -> list[Result]:
        """Run `job` on batches of `seeds`, and return one result per seed, in `seeds` order."""
        results: dict[int, Result] = {}
        for batch in self.workers.map(
            partial(_run_batch, job), self._split_seeds(seeds), self.cores
        ):
            results |= batch
        return [results[seed] for seed in seeds]

    def play_episodes(
        self,
        game: GameComponents,
        agent: Agent[Any],
        seeds: Sequence[int],
        settings: RolloutSettings,
    ) -> list[Episode]:
        return self.map_seeds(partial(play_episodes, game, agent, settings=settings), seeds)

    def store_episodes(
        self,
        game: GameComponents,
        agent: Agent[Any],
        seeds: Sequence[int],
        settings: RolloutSettings,
        get_path: Callable[[int], Path],
        title: str,
        inputs: Mapping[str, Any] | None = None,
    ) -> list[StoredEpisode]:
        """Run and store the episodes whose files are missing, and open the files of all `seeds`.

        A batch with any missing file is rerun in full. A corrupt file counts as missing. `title`
        labels the progress bar, and `inputs` goes into each new file's header.
        """
        open_intact_episodes(map(get_path, seeds))
        missing_seeds = {seed for seed in seeds if not get_path(seed).exists()}
        batches = [batch for batch in self._split_seeds(seeds) if missing_seeds.intersection(batch)]
        if batches:
            job = partial(
                _run_batch, partial(_play_and_serialize, game, agent, settings, dict(inputs or {}))
            )
            with ProgressBar(title, len(seeds), len(seeds) - len(missing_seeds)) as progress_bar:
                for serialized_episodes in self.workers.map(job, batches, self.cores):
                    for seed in sorted(missing_seeds.intersection(serialized_episodes)):
                        write_bytes(get_path(seed), serialized_episodes[seed])
                        progress_bar.update()
        return [StoredEpisode.open(get_path(seed)) for seed in seeds]

    def _split_seeds(self, seeds: Sequence[int]) -> list[tuple[int, ...]]:
        return list(batched(seeds, self.batch_size, strict=False))


def _run_batch(job: BatchJob[Any], seeds: Sequence[int]) -> dict[int, Any]:
    return dict(zip(seeds, job(seeds), strict=True))


def _play_and_serialize(
    game: GameComponents,
    agent: Agent[Any],
    settings: RolloutSettings,
    inputs: dict[str, Any],
    seeds: Sequence[int],
) -> list[bytes]:
    return [
        replace(episode, info=replace(episode.info, inputs=inputs)).serialize()
        for episode in play_episodes(game, agent, seeds, settings)
    ]
