"""Steps one episode, for data collection, evaluation, replay and interactive play."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from epls.environment.action_masks import MASK_METHOD, find_mask
from epls.environment.agent import DecisionInfo
from epls.environment.components import GameComponents
from epls.environment.episode_meter import EpisodeMeter
from epls.environment.episode_metrics import EpisodeMetrics
from epls.environment.info_values import InfoRecorder
from epls.environment.scenario import Scenario
from epls.environment.settings import DEFAULT_MAX_DECISIONS
from epls.utility.numerics.seeds import create_rng
from epls.utility.runtime.errors import InputError
from epls.utility.spaces.observations import Observation
from epls.utility.spaces.task import COST_KEY
from epls.utility.storage.episodes import Episode, EpisodeInfo

DEFAULT_LIMIT_ENDING = f"truncated at {DEFAULT_MAX_DECISIONS:,} decisions"


@dataclass(frozen=True)
class RolloutSettings:
    """The scenario, environment type and length limit of a rollout."""

    scenario: Scenario | None
    """None selects training: sampled starts, early stopping, and stored observations and labels."""
    is_stock: bool = False
    """Use the unmodified environment, unless the scenario needs the simulator's reset options."""
    max_decisions: int | None = None
    """By default, `DEFAULT_MAX_DECISIONS` if neither the game nor the scenario has a time limit."""
    max_frames: int | None = None
    """The episode's share of a step budget. Frames that its reset plays count too."""

    @property
    def uses_stock(self) -> bool:
        return self.is_stock and self.scenario is not None and self.scenario.start is None

    def list_time_limits(self, game: GameComponents) -> list[int]:
        """Return the time limits, in frames, that `game` and the scenario declare."""
        scenario_limit = self.scenario.max_frames if self.scenario else None
        return list(filter(None, (game.env_factory.info.max_episode_frames, scenario_limit)))

    def get_max_decisions(self, game: GameComponents) -> int | None:
        """Return `max_decisions`, with its default applied."""
        return self.max_decisions or (
            None if self.list_time_limits(game) else DEFAULT_MAX_DECISIONS
        )


class EpisodeRunner:
    """Steps and records one episode. `score` is the undiscounted sum of environment rewards.

    Use it as a context manager, which releases the environment.
    """

    def __init__(
        self, game: GameComponents, seed: int, settings: RolloutSettings, is_rendered: bool = False
    ) -> None:
        self.game, self.seed, self.settings, self.is_rendered = game, seed, settings, is_rendered
        factory, self.max_decisions = game.env_factory, settings.get_max_decisions(game)
        self.action = np.zeros(game.action_space.size, np.float32)
        self.observations: list[Observation] = []
        self.labels: list[np.ndarray] = []
        self.actions: list[np.ndarray] = []
        self.masks: list[np.ndarray] = []
        self.commands: list[Any] = []
        self.plans: list[np.ndarray] = []
        self.focus: list[np.ndarray] = []
        self.rewards: list[float] = []
        self.info_rows: list[list[float]] = []
        has_budget = settings.scenario and game.task.cost_budget is not None
        required_keys = [COST_KEY] if has_budget else [] if settings.scenario else game.info_keys
        self.infos = InfoRecorder(game.id, required_keys)
        self.metrics = EpisodeMetrics(game.task, self.infos)
        self.seconds_deciding, self.is_done, self.is_terminated = 0.0, False, False
        make_env = factory.make_stock if settings.uses_stock else factory.make_simulator
        self.env = make_env(is_rendered)
        with ExitStack() as stack, self._locate_errors():
            stack.push(self)
            self._reset_env()
            stack.pop_all()

    def _reset_env(self) -> None:
        game, scenario, budget = self.game, self.settings.scenario, self.settings.max_frames
        self._meter = EpisodeMeter(self.env, game.env_factory.info.frames_per_step)
        self._meter.max_frames = budget
        if budget:
            game.env_factory.limit_reset_frames(self.env, budget - self._meter.frames_per_step)
        self._wrapped_env = env = game.env_factory.wrap_env(self._meter)
        options = scenario.start if scenario else None
        if not scenario and (budget is None or budget > game.training.max_start_frames):
            options = game.training.sample_reset_options(create_rng(self.seed, "start"))
        has_level_seed = scenario and scenario.level_seed is not None
        self.raw_observation, info = env.reset(
            seed=scenario.level_seed if scenario and has_level_seed else self.seed,
            options=dict(options) if options else None,
        )
        self._meter.score, self.frames_skipped = 0.0, self._meter.frame_count
        if scenario and scenario.max_frames:
            last_frame = self.frames_skipped + scenario.max_frames
            self._meter.max_frames = min(last_frame, budget or last_frame)
        self.observer = None if scenario else game.labels.create_observer(self.env)
        self._has_mask_method = env.has_wrapper_attr(MASK_METHOD)
        self._update_mask(info)
        self._update_observation()

    @property
    def score(self) -> float:
        return self._meter.score

    @property
    def last_reward(self) -> float:
        return self.rewards[-1] if self.rewards else 0.0

    @property
    def spent_cost(self) -> float:
        return self.infos.total_cost

    @property
    def frames_played(self) -> int:
        return self._meter.frame_count - self.frames_skipped

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.game.env_factory.release_env(self.env)

    def record_decision(self, decision_info: DecisionInfo) -> None:
        """Store the plan, its feasibility and any attention boxes of one decision."""
        self.plans.append(decision_info.plan)
        if decision_info.is_feasible is not None:
            self.metrics.record_feasibility(decision_info.is_feasible)
        if decision_info.focus is not None:
            self.focus.append(decision_info.focus)

    def step(self, action: np.ndarray) -> None:
        """Run `step_frames` to completion."""
        for _ in self.step_frames(action):
            pass

    def step_frames(self, action: np.ndarray) -> Iterator[None]:
        """Repeat `action` for up to `action_repeat` steps, yielding after each.

        A masked action is replaced, and the repeat ends early if the action becomes masked.
        """
        factory, action_adapter = self.game.env_factory, self.game.action_adapter
        self.action = action.astype(np.float32)
        if self.mask is not None:
            self.action = action_adapter.space.apply_mask(self.action, self.mask)
        self.masks.append(np.ones(len(self.action), bool) if self.mask is None else self.mask)
        command = action_adapter.to_checked_command(self.action)
        self.commands.append(action_adapter.flatten_command(command))
        step_count = self._meter.count_remaining_steps(self.game.action_repeat) or 1
        decision_reward = 0.0
        self.infos.start_decision()
        for remaining_steps in reversed(range(step_count)):
            if not (self.settings.uses_stock or factory.config.wrappers):
                factory.set_rendering(self.env, remaining_steps == 0 or self.is_rendered)
            with self._locate_errors():
                # A copy, since an environment may modify its argument or keep it.
                self.raw_observation, reward, self.is_terminated, is_truncated, info = (
                    self._wrapped_env.step(copy.deepcopy(command))
                )
                self.is_done = self.is_terminated or is_truncated
                self._update_mask(info)
                if self.settings.scenario or self.infos.required_keys:
                    self.infos.record_step(info)
            decision_reward += float(reward)
            yield
            if self.is_done or not action_adapter.space.is_valid(self.action, self.mask):
                break
        self.actions.append(self.action)
        self.rewards.append(decision_reward)
        self.is_done |= len(self.actions) == self.max_decisions
        with self._locate_errors():
            self._update_observation()
            if self.settings.scenario:
                self.metrics.record_decision(self.raw_observation, command, decision_reward)
            elif keys := self.game.info_keys:
                self.info_rows.append([self.infos.values[key] for key in keys])

    @contextmanager
    def _locate_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            location = f"This was at decision {len(self.actions)} of the episode with seed"
            raise InputError(f"{error} {location} {self.seed}.") from error

    def _update_mask(self, info: dict[str, Any]) -> None:
        if self.is_done:  # the mask of a final state may allow nothing
            return
        if self._has_mask_method:
            env_mask = self._wrapped_env.get_wrapper_attr(MASK_METHOD)
            env_mask = env_mask() if callable(env_mask) else env_mask
        else:
            env_mask = find_mask(self.raw_observation, self._meter.observation, info)
        self.mask = self.game.mask_adapter.convert_mask(env_mask)

    def _update_observation(self) -> None:
        adapter = self.game.observation_adapter
        self.adapter_input = adapter.read_input(self.raw_observation, self._wrapped_env.render)
        self.observation = adapter.convert_observation(self.adapter_input)
        if self.observer is not None:
            self.observations.append(self.observation)
            self.labels.append(self.observer.labels())
            self.is_done |= self.observer.is_hopeless

    def render_frame(self) -> np.ndarray:
        return self.game.rendering.render_frame(self._wrapped_env, self.raw_observation)

    def to_episode(self) -> Episode:
        """Return the recorded episode, with observations in training or else outcome metrics."""
        scenario, outcome = self.settings.scenario, {}
        spec = {} if scenario else self.game.observation_adapter.spec
        if scenario:
            outcome = self.game.evaluation.compute_episode_outcome(
                self.env, scenario, self.score, self.is_terminated
            )
            if "is_success" in self.infos.values and scenario.target is None:
                outcome |= {"is_success": bool(self.infos.values["is_success"])}
            if not self.settings.max_decisions and len(self.actions) == self.max_decisions:
                outcome |= {"ending": DEFAULT_LIMIT_ENDING}
        counts_reset = not scenario or self.settings.max_frames is not None
        info = EpisodeInfo(
            game=self.game.id,
            action_repeat=self.game.action_repeat,
            seed=self.seed,
            decisions=len(self.actions),
            frames_played=self.frames_played + counts_reset * self.frames_skipped,
            score=self.score,
            is_terminated=bool(self.is_terminated),
            seconds_deciding=self.seconds_deciding,
            verdict=outcome,
            game_arguments=dict(self.game.arguments),
            observation_spec=spec,
            max_frames=self.settings.max_frames,
            metrics=self.metrics.summarize_metrics(),
        )
        return Episode(
            info,
            observations={
                key: np.array(
                    [observation[key] for observation in self.observations], spec[key].dtype
                )
                for key in spec
            },
            actions=np.array(self.actions),
            commands=np.array(self.commands),
            rewards=np.array(self.rewards),
            labels=np.array(self.labels, np.float32),
            plans=np.array(self.plans, np.float32),
            focus=np.array(self.focus, np.float32),
            masks=None if scenario or np.all(self.masks) else np.array(self.masks),
            infos=np.array(self.info_rows, np.float32) if self.info_rows else None,
        )
