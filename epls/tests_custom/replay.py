"""Replays stored actions, to verify a session or to render a trial as a video."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np

from epls.environment.agent import Agent, DecisionInfo
from epls.environment.components import GameComponents
from epls.environment.episode_runner import EpisodeRunner, RolloutSettings
from epls.environment.registry import find_game_entry
from epls.environment.rollout_runner import RolloutRunner
from epls.tests_custom.session import Session
from epls.utility.media.images import draw_attention_boxes
from epls.utility.media.video import open_video_writer
from epls.utility.runtime.errors import RunError
from epls.utility.runtime.progress import ProgressBar
from epls.utility.runtime.versions import get_versions
from epls.utility.spaces.observations import Observation
from epls.utility.storage.episodes import Episode

_MAX_TRIALS_IN_MEMORY = 256
_REPEAT_COUNT = 5


@dataclass
class ReplayState:
    """The index of the last replayed decision; -1 before the first."""

    decision_index: int = -1


@dataclass(frozen=True)
class ReplayAgent(Agent[ReplayState]):
    """Replays a trial's actions, and exposes its stored plans as decision info."""

    trial: Episode

    def begin(self, episode_seed: int) -> ReplayState:
        return ReplayState()

    def act(
        self,
        agent_states: Sequence[ReplayState],
        observations: Observation,
        previous_actions: np.ndarray,
    ) -> np.ndarray:
        for agent_state in agent_states:
            agent_state.decision_index += 1
        return self.trial.actions[[agent_state.decision_index for agent_state in agent_states]]

    def get_decision_info(self, agent_state: ReplayState) -> DecisionInfo | None:
        if not len(self.trial.plans):
            return None
        return DecisionInfo(
            self.trial.plans[agent_state.decision_index],
            focus=_get_focus(self.trial, agent_state.decision_index),
        )


def _get_focus(trial: Episode, decision_index: int) -> np.ndarray | None:
    return trial.focus[decision_index] if len(trial.focus) else None


def open_replay(
    game: GameComponents, seed: int, rollout_settings: RolloutSettings, is_rendered: bool = False
) -> EpisodeRunner:
    """Open a trial on the simulator, which has the stock dynamics but renders only on demand."""
    return EpisodeRunner(
        game, seed, replace(rollout_settings, is_stock=False), is_rendered=is_rendered
    )


def replay_frames(episode_runner: EpisodeRunner, trial: Episode) -> Iterator[None]:
    """Apply the trial's actions until the episode ends, yielding after each frame."""
    for action in trial.actions:
        if not episode_runner.is_done:
            yield from episode_runner.step_frames(action)


def write_trial_video(
    game: GameComponents, rollout_settings: RolloutSettings, trial: Episode, path: Path
) -> None:
    """Render `trial` to a video file at `path`."""
    frame_stride = 2 if game.env_factory.info.frames_per_second >= 20 else 1
    with (
        open_replay(game, trial.info.seed, rollout_settings, is_rendered=True) as episode_runner,
        open_video_writer(
            path, game.env_factory.info.frames_per_second // frame_stride
        ) as write_frame,
    ):
        for frame_index, _ in enumerate(replay_frames(episode_runner, trial)):
            if frame_index % frame_stride == 0:
                write_frame(
                    draw_attention_boxes(
                        episode_runner.render_frame(),
                        _get_focus(trial, len(episode_runner.actions)),
                    )
                )


def verify_session(session: Session, game: GameComponents, runner: RolloutRunner) -> list[float]:
    """Replay every trial and return the returns. Raise `RunError` if any differs at all."""
    seeds, stored_returns = session.result["seeds"], session.result["returns"]
    replayed_returns = {}
    replay_trial = partial(_replay_trial, game, session.rollout_settings)
    with ProgressBar("Replay", len(seeds)) as progress_bar:
        for batch in batched(seeds, _MAX_TRIALS_IN_MEMORY, strict=False):
            # Loaded here, because the workers may not share this file system.
            trials = [session.load_trial(seed) for seed in batch]
            for seed, score in runner.workers.map(replay_trial, trials, runner.cores):
                replayed_returns[seed] = score
                progress_bar.update()
    for seed, score in zip(seeds, stored_returns, strict=True):
        if replayed_returns[seed] != score:
            raise RunError(
                f"Seed {seed} of {session.directory} replays to return {replayed_returns[seed]}, "
                f"not the stored {score}. " + _explain_mismatch(session, game, seed)
            )
    return [replayed_returns[seed] for seed in seeds]


def _replay_trial(
    game: GameComponents, rollout_settings: RolloutSettings, trial: Episode
) -> tuple[int, float]:
    rollout_settings = replace(rollout_settings, max_decisions=len(trial.actions))
    with EpisodeRunner(game, trial.info.seed, rollout_settings) as episode_runner:
        for _ in replay_frames(episode_runner, trial):
            pass
        return episode_runner.seed, episode_runner.score


def _is_repeatable(game: GameComponents, settings: RolloutSettings, trial: Episode) -> bool:
    """Return whether several replays of `trial` give the same first observation and rewards."""
    outcomes = set()
    for _ in range(_REPEAT_COUNT):
        with EpisodeRunner(game, trial.info.seed, settings) as episode_runner:
            first_arrays = [array.tobytes() for array in episode_runner.observation.values()]
            for _ in replay_frames(episode_runner, trial):
                pass
            outcomes.add((*first_arrays, *episode_runner.rewards))
    return len(outcomes) == 1


def _explain_mismatch(session: Session, game: GameComponents, seed: int) -> str:
    """Explain a replay mismatch by an unseeded game, or by the library versions that changed."""
    if not _is_repeatable(game, session.rollout_settings, session.load_trial(seed)):
        return (
            f"{game.id} ignores its seed: the same seed and actions give different episodes. In "
            "reset, call super().reset(seed=seed), and draw all randomness from self.np_random."
        )
    changes = [
        f"{name} was {session.versions.get(name)} and is now {version}"
        for name, version in get_versions(find_game_entry(session.game).libraries).items()
        if session.versions.get(name) != version
    ]
    if changes:
        return f"The game's numerics may have changed: {'; '.join(changes)}."
    return (
        "The library versions match, so either the game or the session's files were modified "
        "or this CPU's floating-point rounding differs."
    )
