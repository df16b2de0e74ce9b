"""The play loop: steps a scene, displays each frame and handles keyboard input."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from epls.environment.action_adapters import ARROW_KEYS
from epls.environment.agent import Agent
from epls.environment.components import KeyBindings, Rendering
from epls.play.episode_recorder import EpisodeRecorder
from epls.play.plan_visualization import PlanVisualizer
from epls.play.recorder import PlayRecorder
from epls.play.scenes import Scene
from epls.play.screens import Screen
from epls.play.view import View
from epls.utility.media.images import draw_attention_boxes
from epls.utility.media.observations import visualize_observation
from epls.utility.numerics.statistics import format_score
from epls.utility.spaces.observations import (
    REWARD_KEY,
    SPENT_COST_KEY,
    add_mask,
    index_observations,
)
from epls.world_model.inference import InferenceModel

MANUAL_CONTROL_HELP = "Arrows: play     Tab: swap between you and the agent     "
PLAYBACK_HELP = "Space: pause     R: restart     Q or Esc: quit"


class _RestartRequested(Exception):
    pass


class _QuitRequested(Exception):
    pass


@dataclass
class PlayLoop:
    """Runs episodes on a `Screen`, under agent or manual control."""

    key_bindings: KeyBindings
    rendering: Rendering
    agent: Agent[Any]
    model: InferenceModel | None
    """The world model that visualises the predicted outcomes of the agent's plans."""
    view: View
    screen: Screen
    title: str
    is_manual: bool = False
    allows_manual_control: bool = True
    """Whether Tab can switch to manual control."""
    recorder: PlayRecorder | None = None
    episode_recorder: EpisodeRecorder | None = None
    displayed_frame_count: int = field(default=0, init=False)
    _attention_boxes: np.ndarray | None = field(default=None, init=False)
    _pending_keys: set[str] = field(default_factory=set, init=False)

    def run_episodes(
        self, open_scene: Callable[[int], AbstractContextManager[Scene]], seeds: Sequence[int]
    ) -> dict[str, Any]:
        """Run one episode per seed. Return the completed seeds, their returns and frame rate."""
        scores: list[float] = []
        start_time = time.monotonic()
        while len(scores) < len(seeds):
            seed = seeds[len(scores)]
            try:
                with open_scene(seed) as scene:
                    self._play_episode(scene, seed)
                    scores.append(scene.score)
            except _RestartRequested:
                continue
            except _QuitRequested:
                break
            finally:
                if self.recorder:
                    self.recorder.end_episode(seed)
        frame_rate = self.displayed_frame_count / (time.monotonic() - start_time)
        return {
            "seeds": list(seeds[: len(scores)]),
            "returns": scores,
            "frames_per_second": frame_rate,
        }

    def _play_episode(self, scene: Scene, seed: int) -> None:
        agent_state = self.agent.begin(seed)
        self.view.begin_episode()
        visualizer = PlanVisualizer(self.model, self.rendering) if self.model else None
        while not scene.is_done:
            # The agent also runs under manual control, so that its state is current at handover.
            batch = index_observations(add_mask(scene.observation, scene.mask), None)
            batch[SPENT_COST_KEY] = np.array([scene.spent_cost])
            batch[REWARD_KEY] = np.array([scene.last_reward])
            (action,) = self.agent.act([agent_state], batch, scene.action[None])
            decision_info = self.agent.get_decision_info(agent_state)
            visualizer_inputs = scene.observation, scene.action, decision_info, scene.frames_played
            self._attention_boxes = decision_info.focus if decision_info else None
            input_image = draw_attention_boxes(
                visualize_observation(scene.observation), self._attention_boxes
            )
            self.view.draw_decision_panels(
                input_image, visualizer.visualize_plan(*visualizer_inputs) if visualizer else None
            )
            if decision_info and decision_info.importance is not None:
                self.view.draw_importance(decision_info.importance)
            if self.recorder:
                self.recorder.record_importance(decision_info)
            action = self._apply_manual_control(action, scene, seed)
            for _ in scene.step_frames(action):
                self._display_frame(scene, seed)
                if self.recorder:
                    self.recorder.save_screenshot(self.view, seed, scene.frames_played)
            if self.episode_recorder:
                self.episode_recorder.record_decision(self.is_manual)

    def _apply_manual_control(self, action: np.ndarray, scene: Scene, seed: int) -> np.ndarray:
        """Return the action to execute. A turn-based manual game blocks for an arrow key press."""
        is_turn_based = self.key_bindings.is_turn_based
        while self.is_manual and is_turn_based and not self._pending_keys & set(ARROW_KEYS):
            self._display_frame(scene, seed)
        keys, self._pending_keys = (
            self._pending_keys | (set() if is_turn_based else self.screen.keys.held),
            set(),
        )
        return self.key_bindings.override_action(action, keys) if self.is_manual else action

    def _display_frame(self, scene: Scene, seed: int) -> None:
        """Display the current frame and handle key presses, blocking while paused."""
        image, is_paused = draw_attention_boxes(scene.render_frame(), self._attention_boxes), False
        while True:
            mode_text = "paused" if is_paused else "you play" if self.is_manual else "agent plays"
            metrics_text = f"frame {scene.frames_played}     score {format_score(scene.score)}"
            self.view.draw_game(image, f"{self.title}, seed {seed}: {mode_text}     {metrics_text}")
            self.screen.show(self.view)
            self.displayed_frame_count += 1
            while self.screen.keys.pressed:
                match key := self.screen.keys.pressed.pop(0):
                    case "q" | "escape":
                        raise _QuitRequested
                    case "r":
                        raise _RestartRequested
                    case "space":
                        is_paused = not is_paused
                    case "tab":
                        self.is_manual = self.allows_manual_control and not self.is_manual
                    case _:
                        self._pending_keys.add(key)
            if not is_paused:
                return
