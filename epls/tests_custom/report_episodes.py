"""The report's sections on single episodes: video, dream, actions, maps and attention."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
import torch

from epls.environment.agent import Agent
from epls.environment.components import GameComponents
from epls.tests_custom.benchmark import format_trial_rows
from epls.tests_custom.replay import open_replay, replay_frames
from epls.tests_custom.report import Section
from epls.tests_custom.session import Session
from epls.utility.media.images import draw_attention_boxes, render_heat_maps
from epls.utility.media.observations import visualize_observation, visualize_observations
from epls.utility.media.plots import (
    create_figure,
    create_panels,
    encode_figure,
    encode_frame_grid,
    use_literal_text,
)
from epls.utility.numerics.statistics import format_score
from epls.utility.spaces.observations import Observation, index_observations, stack_observations
from epls.utility.storage.episodes import Episode
from epls.vae.network import ObservationVAE
from epls.world_model.dream import Dream
from epls.world_model.inference import InferenceModel

_MAX_MAP_COUNT, _MAX_SERIES_COUNT = 24, 8
_DREAM_STEP_COUNT, _ATTENTION_STEP_COUNT = 12, 120
_MAX_EMBEDDED_VIDEO_BYTES = 8 * 2**20


def build_video_sections(session: Session) -> Iterator[Section]:
    """Yield the video of the first trial, if there is one. A large file is linked, not embedded."""
    seed, score = session.result["seeds"][0], session.result["returns"][0]
    if (path := session.directory / f"seed_{seed}.mp4").exists():
        is_embedded = path.stat().st_size <= _MAX_EMBEDDED_VIDEO_BYTES
        video = path.read_bytes() if is_embedded else path.relative_to(session.directory.parents[1])
        yield Section("Video", f"Seed {seed}, which scored {format_score(score)}.", video=video)


def select_dream_steps(step_count: int) -> slice:
    """Return the actions of an episode that the report dreams, past any intro."""
    start_index = min(step_count // 3, 40)
    return slice(start_index, min(start_index + _DREAM_STEP_COUNT, step_count))


def replay_dream_steps(session: Session, game: GameComponents) -> tuple[Observation, np.ndarray]:
    """Return the first trial's observations up to the end of those steps, and all its actions."""
    trial = session.load_trial(session.result["seeds"][0])
    steps = select_dream_steps(len(trial.actions))
    with open_replay(game, trial.info.seed, session.rollout_settings) as episode_runner:
        observations = [episode_runner.observation]
        for action in trial.actions[: steps.stop]:
            episode_runner.step(action)
            observations.append(episode_runner.observation)
    return stack_observations(observations), trial.actions


def build_dream_section(
    model: InferenceModel, observations: Observation, actions: np.ndarray, source: str
) -> Section:
    """Compare an episode's `observations` with the open-loop prediction for some `actions`."""
    steps = select_dream_steps(len(actions))
    history = index_observations(observations, slice(steps.start + 1))
    observations = index_observations(observations, slice(steps.start, steps.stop + 1))
    with torch.inference_mode():
        dream = Dream(model, history, None, actions[: steps.start])
        reconstructions = model.decode(model.encode(observations))
        predictions = dream.predict_observations(actions[steps])
    images, vector_keys = {}, [key for key, x in model.vae.spec.items() if x.kind == "vector"]
    if len(vector_keys) < len(model.vae.spec):
        caption = "Top: real observations. Middle: their reconstructions. Bottom: the dream."
        rows = observations, reconstructions, predictions
        images[caption] = encode_frame_grid([visualize_observations(row) for row in rows])
    if vector_keys:
        caption = "The first elements of the real observation (solid) and of the dream (dashed)."
        images[caption] = _plot_vectors(vector_keys, observations, predictions)
    note = (
        f"From {source}. The model observes up to decision {steps.start}, as the planner does, and "
        f"then predicts {steps.stop - steps.start} decisions from the actions alone."
    )
    return Section("Reconstructions and a dream", note, images=images)


def build_reconstruction_section(
    vae: ObservationVAE, observations: Observation, source: str
) -> Section:
    with torch.inference_mode():
        rows = observations, vae.decode(vae.encode(observations, torch.device("cpu")))
    caption = f"Top: observations from {source}. Bottom: their reconstructions."
    frame_grid_png = encode_frame_grid([visualize_observations(row) for row in rows])
    return Section("Reconstructions", images={caption: frame_grid_png})


def _plot_vectors(
    keys: Sequence[str], observations: Observation, predictions: Observation
) -> bytes:
    elements = ((key, index) for key in keys for index in range(observations[key][0].size))
    columns = list(islice(elements, _MAX_SERIES_COUNT))
    with use_literal_text():
        figure, panels = create_panels(len(columns), size=2.1)
        for axes, (key, index) in zip(panels, columns, strict=True):
            for batch, style in ((observations, "-"), (predictions, "--")):
                axes.plot(batch[key].reshape(len(batch[key]), -1)[:, index], style)
            axes.set(title=f"{key[-20:]}[{index}]", xlabel="Decisions ahead")
        return encode_figure(figure)


def build_actions_section(episode: Episode, source: str) -> Section:
    """Plot an episode's actions, as the environment received them, and its rewards."""
    figure, (action_axes, reward_axes, return_axes) = create_figure(1, 3)
    figure.set_size_inches(10, 5.5)
    commands = episode.commands.reshape(len(episode.commands), -1)
    for index, values in enumerate(commands.T[:_MAX_SERIES_COUNT]):
        action_axes.plot(values, drawstyle="steps-post", linewidth=1, label=f"action[{index}]")
    if commands.shape[1] > 1:
        figure.legend(loc="outside right upper", frameon=False)
    reward_axes.plot(episode.rewards, drawstyle="steps-post", linewidth=1)
    return_axes.plot(episode.rewards.cumsum())
    action_axes.set(ylabel="Action")
    reward_axes.set(ylabel="Reward")
    return_axes.set(ylabel="Return so far", xlabel="Decision")
    return Section("Actions and rewards", images={f"Over {source}.": encode_figure(figure)})


def build_worst_trials_section(session: Session, game: GameComponents) -> Section:
    """Plot the trajectories of the worst trials, failures first, and list all trials.

    One map is drawn per failed trial, within a range of 4 to `_MAX_MAP_COUNT` maps. A game that
    draws no maps gets only the table.
    """
    if not (draw_map := game.rendering.draw_map):
        return Section(
            "Trials",
            f"From {session.directory.name}.",
            collapsed_tables={"Every trial": format_trial_rows(session.result)},
        )
    rows = sorted(
        format_trial_rows(session.result), key=lambda row: (row["success"], row["return"])
    )
    worst_rows = rows[: min(max(sum(not row["success"] for row in rows), 4), _MAX_MAP_COUNT)]
    figure, panels = create_figure(4, -(-len(worst_rows) // 4), size=2.2)
    for axes in panels:
        axes.set_axis_off()
    for axes, row in zip(panels, worst_rows, strict=False):
        with open_replay(game, row["seed"], session.rollout_settings) as episode_runner:
            draw_map(
                axes,
                episode_runner.env,
                replay_frames(episode_runner, session.load_trial(row["seed"])),
            )
        score_text = format_score(row["return"], std=session.result["std"], min_decimals=0)
        axes.set_title(f"Seed {row['seed']}: {score_text}, {row['ending']}", size="small")
    return Section(
        "Worst trials",
        f"The {len(worst_rows)} worst of the {len(rows)} trials in {session.directory.name}.",
        images={
            "The agent's trajectory, starting at the dot, with errors in red": encode_figure(figure)
        },
        collapsed_tables={"Every trial": format_trial_rows(session.result)},
    )


def build_attention_sections(
    session: Session, game: GameComponents, agent: Agent[Any]
) -> Iterator[Section]:
    """Yield the attention maps for the start of the first trial, if the agent provides any."""
    trial, image_pairs = session.load_trial(session.result["seeds"][0]), []
    agent_state, actions = agent.begin(trial.info.seed), trial.actions[:_ATTENTION_STEP_COUNT]
    with open_replay(game, trial.info.seed, session.rollout_settings) as episode_runner:
        for action in actions:
            agent.act(
                [agent_state],
                index_observations(episode_runner.observation, None),
                episode_runner.action[None],
            )
            if (
                not (decision_info := agent.get_decision_info(agent_state))
                or decision_info.importance is None
            ):
                return
            input_image = draw_attention_boxes(
                visualize_observation(episode_runner.observation), decision_info.focus
            )
            image_pairs.append((input_image, render_heat_maps(decision_info.importance)))
            episode_runner.step(action)
    sampled_pairs = image_pairs[:: -(-len(image_pairs) // 6)]
    figure, panels = create_figure(len(sampled_pairs), 2, size=1.8)
    for axes, image in zip(panels, chain(*zip(*sampled_pairs, strict=True)), strict=True):
        axes.imshow(image)
        axes.set_axis_off()
    caption = "Top: the agent's input. Bottom: the attention per position; white is highest."
    yield Section("Attention", images={caption: encode_figure(figure)})
