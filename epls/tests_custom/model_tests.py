"""Tests a world model's predictions against scripted real episodes.

Each error is an RMSE, averaged over horizons of 1 to `HORIZON` steps. Two metrics are ratios, and
so apply to any game: `stillness` divides by the error of a persistence baseline (no change), and
`blindness` by the same model's error when it is conditioned on random actions.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure

from epls.environment.components import GameComponents
from epls.environment.default_components import DEFAULT_ERROR_LIMITS
from epls.environment.episode_runner import EpisodeRunner, RolloutSettings
from epls.environment.scenario import Script
from epls.mdrnn.network import State
from epls.utility.media.observations import visualize_observations
from epls.utility.media.plots import create_figure
from epls.utility.nn.devices import use_one_thread
from epls.utility.numerics.seeds import BatchedRng, create_rng
from epls.utility.spaces.observations import (
    Observation,
    index_observations,
    stack_observations,
)
from epls.world_model.dream import Dream
from epls.world_model.inference import History, InferenceModel

HORIZON = 6


@dataclass(frozen=True)
class ModelTest:
    """One script's metrics, with its real frames and their open-loop predictions."""

    metrics: dict[str, Any]
    real_frames: np.ndarray
    dreamed_frames: np.ndarray


def run_model_test(model: InferenceModel, game: GameComponents, script: Script) -> ModelTest:
    """Run `script` in the real game, and measure the model's prediction errors on that episode."""
    frame_actions = np.array(
        [action for action, frame_count in script.moves for _ in range(frame_count)], "f4"
    )
    decision_frames = np.arange(
        0, max(len(frame_actions), HORIZON * game.action_repeat), game.action_repeat
    )
    actions = frame_actions.take(decision_frames, axis=0, mode="clip")
    trajectory, actions = _run_script(game, script, actions)
    observations, _, rewards = trajectory
    with use_one_thread(), torch.inference_mode():
        errors, teacher_forced_reward = _compute_errors_by_horizon(
            model, trajectory, actions, actions
        )
        random_actions = game.action_space.sample(
            BatchedRng([create_rng("model test")]), len(actions)
        )[0]
        random_action_errors, _ = _compute_errors_by_horizon(
            model, trajectory, actions, random_actions
        )
        error_key = "labels" if "labels" in errors else "latent"
        errors["blindness"] = _compute_error_ratios(
            errors[error_key], random_action_errors[error_key]
        )
        errors["stillness"] = _compute_error_ratios(errors["latent"], errors.pop("nothing_changes"))
        dream = Dream(model, index_observations(observations, slice(1)), sampling=None)
        dream_observations = dream.predict_observations(actions)
    metrics = {
        "is_passed": all(
            np.mean(errors[name]) <= limit for name, limit in get_error_limits(model, game).items()
        ),
        "errors": {name: float(np.mean(values)) for name, values in errors.items()},
        "errors_by_horizon": errors,
        "total_reward": {
            "real": rewards.sum(),
            "frame_fed": teacher_forced_reward,
            "dreamed": dream.score,
        },
    }
    return ModelTest(metrics, *map(visualize_observations, (observations, dream_observations)))


def get_error_limits(model: InferenceModel, game: GameComponents) -> Mapping[str, float]:
    """Return the game's error limits, or the defaults if the model does not predict its labels."""
    return (
        game.evaluation.error_limits
        if game.labels.is_predicted_by(model.vae.label_count)
        else DEFAULT_ERROR_LIMITS
    )


def _compute_error_ratios(errors: list[float], baseline_errors: list[float]) -> list[float]:
    return np.divide(errors, np.maximum(baseline_errors, 1e-6)).tolist()


def plot_errors(results: dict[str, dict[str, Any]], limits: Mapping[str, float]) -> Figure:
    """Plot each script's error against the horizon, with one panel per metric in `limits`."""
    figure, panels = create_figure(columns=len(limits), size=3.6)
    for axes, (kind, limit) in zip(panels, limits.items(), strict=True):
        axes.set_prop_cycle(color=colormaps["tab20"](range(20)))
        for name, metrics in results.items():
            errors = metrics["errors_by_horizon"][kind]
            axes.plot(range(1, len(errors) + 1), errors, label=name)
        axes.axhline(limit, color="black", linestyle="--", label="limit of the mean")
        axes.set(xlabel="Decisions ahead", title=kind.capitalize())
    panels[-1].legend(fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def _run_script(
    game: GameComponents, script: Script, actions: np.ndarray
) -> tuple[tuple[Observation, np.ndarray, np.ndarray], np.ndarray]:
    """Run `actions`, shaped (steps, action), in the real game, until the episode ends.

    Returns observations and labels for the initial state and after each step, and one reward per
    step; then the executed actions, which a mask may have replaced.
    """
    with EpisodeRunner(
        game, 0, RolloutSettings(replace(script.scenario, max_frames=None))
    ) as episode_runner:
        observer = game.labels.create_observer(episode_runner.env)
        samples = [(episode_runner.observation, observer.labels())]
        for action in actions:
            episode_runner.step(action)
            samples.append((episode_runner.observation, observer.labels()))
            if episode_runner.is_done:
                break
    observations, labels = zip(*samples, strict=True)
    trajectory = (
        stack_observations(observations),
        np.array(labels),
        np.array(episode_runner.rewards),
    )
    return trajectory, np.array(episode_runner.actions)


def _compute_errors_by_horizon(
    model: InferenceModel,
    trajectory: tuple[Observation, np.ndarray, np.ndarray],
    actions: np.ndarray,
    planned_actions: np.ndarray,
) -> tuple[dict[str, list[float]], float]:
    """Predict up to `HORIZON` steps ahead from every real frame.

    The recurrent state is conditioned on the real `actions`, and the predictions on
    `planned_actions`; both are shaped (steps, action). Returns each quantity's RMSE per horizon,
    and the sum of the one-step reward predictions.
    """
    observations, labels, rewards = trajectory
    latents, history = model.encode(observations), History()
    previous_actions = np.concatenate([np.zeros_like(actions[:1]), actions])
    states = [
        model.observe([history], latents[step, None], previous_actions[step, None])
        for step in range(len(actions))
    ]
    step_indices = np.arange(len(actions))[:, None] + np.arange(min(HORIZON, len(actions)))
    valid_mask, step_indices = step_indices < len(actions), step_indices.clip(max=len(actions) - 1)
    start_states = State(*map(torch.cat, zip(*states, strict=True)))
    imagined_states, outcome = model.imagine(
        start_states, model.to_tensor(planned_actions[step_indices][:, None])
    )
    predictions = {
        "latent": torch.stack([state.latent for state in imagined_states]).float(),
        "nothing_changes": latents[:-1].expand(len(imagined_states), -1, -1),
        "reward": outcome.reward[..., None],
    } | ({"labels": outcome.labels} if outcome.labels.numel() else {})
    targets = {
        "latent": latents[1:].cpu().numpy(),
        "reward": rewards[:, None] - model.mdrnn.reward_baseline,
        "labels": labels[1:],
    }
    targets["nothing_changes"], errors = targets["latent"], {}
    for name, values in predictions.items():
        squared_errors = (
            (values.cpu().numpy().swapaxes(0, 1) - targets[name][step_indices]) ** 2
        ).mean(axis=2)
        errors[name] = np.sqrt((squared_errors * valid_mask).sum(0) / valid_mask.sum(0)).tolist()
    return errors, float(outcome.reward[0].sum()) + len(actions) * model.mdrnn.reward_baseline
