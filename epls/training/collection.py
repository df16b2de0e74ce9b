"""Collects training episodes, up to an episode count or a decision count."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from epls.environment.agent import Agent
from epls.environment.components import GameComponents
from epls.environment.episode_runner import RolloutSettings
from epls.environment.frame_budget import FrameBudget
from epls.environment.rollout_runner import RolloutRunner
from epls.utility.runtime.progress import ProgressBar
from epls.utility.storage.episodes import StoredEpisode, count_decisions, count_frames


class EpisodeCollector:
    """Plays and stores episodes on consecutive seeds. Those whose files exist are only opened.

    The size of each group of episodes depends only on the earlier ones, so a resumed run plays the
    same seeds.
    """

    def __init__(
        self,
        runner: RolloutRunner,
        game: GameComponents,
        settings: RolloutSettings,
        first_seed: int,
        get_path: Callable[[int], Path],
        max_frames: int | None,
        inputs: Mapping[str, Any] | None = None,
    ) -> None:
        """`get_path` maps a seed to its file, and `inputs` goes into each new file's header.

        The episodes total at most `max_frames`. None takes more than half, since one is held out.
        """
        self.runner, self.game, self.first_seed = runner, game, first_seed
        self.get_path, self.inputs = get_path, inputs
        self.budget = FrameBudget(game, settings, max_frames, max_frames and max_frames // 2)
        self.episodes: list[StoredEpisode] = []

    @property
    def max_group_size(self) -> int:
        return 2 * self.runner.batch_size

    def list_whole_episodes(self, episodes: Sequence[StoredEpisode]) -> list[StoredEpisode]:
        """Omit the episodes that the step budget cut short."""
        return [episode for episode in episodes if not self.budget.is_cut_short(episode.info)]

    def collect_episodes(
        self,
        agent: Agent[Any],
        episode_count: int | None,
        target_decisions: int,
        title: str,
        group_size: int | None = None,
    ) -> list[StoredEpisode]:
        """Add and return `episode_count` episodes or, if it is None, about `target_decisions`.

        The latter are played in multiples of `group_size`, by default `max_group_size`.
        """
        episodes: list[StoredEpisode] = []
        budget, group_size = self.budget, group_size or self.max_group_size
        missing_count = episode_count or group_size
        # A budget may take hundreds of small groups, which share one progress bar.
        budget_title, group_title = (title, "") if budget.remaining_frames else ("", title)
        with ProgressBar(budget_title, budget.remaining_frames or 0) as progress_bar:
            while missing_count > 0 and not budget.is_exhausted:
                count, settings = budget.plan_round(missing_count)
                first_seed = self.first_seed + len(self.episodes) + len(episodes)
                seeds = range(first_seed, first_seed + count)
                new_episodes = self.runner.store_episodes(
                    self.game, agent, seeds, settings, self.get_path, group_title, self.inputs
                )
                budget.spend_frames(frame_count := count_frames(new_episodes))
                progress_bar.update(frame_count)
                episodes += new_episodes
                missing_count -= count
                if not (episode_count or missing_count):
                    decision_count = count_decisions(episodes)
                    estimate = (target_decisions - decision_count) * len(episodes) / decision_count
                    missing_count = min(
                        round(estimate / group_size) * group_size, 8 * len(episodes)
                    )
        self.episodes += episodes
        return episodes
