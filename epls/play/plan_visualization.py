"""Decodes a world model's reconstruction, and its predictions for an agent's candidate plans."""

from dataclasses import dataclass, field

import numpy as np
import torch

from epls.environment.agent import DecisionInfo
from epls.environment.components import Rendering
from epls.utility.media.observations import visualize_observations
from epls.utility.nn.devices import use_one_thread
from epls.utility.spaces.observations import Observation, index_observations
from epls.world_model.inference import History, InferenceModel

_MAX_DISPLAYED_PATHS = 16


@dataclass(frozen=True)
class PlanVisualization:
    """The data displayed for one decision."""

    reconstruction: np.ndarray
    imagined_frames: np.ndarray
    """The predicted frames along the selected plan: (horizon, height, width, 3)."""
    paths: np.ndarray | None = None
    """Image coordinates in [0, 1], shaped (plans, points, 2). The selected plan's path is first."""
    fitness: list[np.ndarray] = field(default_factory=list)
    """The candidates' fitness values in each generation."""


@dataclass
class PlanVisualizer:
    """Tracks one episode in a separate `History`, so that visualisation cannot affect the agent."""

    model: InferenceModel
    rendering: Rendering
    history: History = field(default_factory=History)

    def visualize_plan(
        self,
        observation: Observation,
        previous_action: np.ndarray,
        decision_info: DecisionInfo | None,
        frames_played: int,
    ) -> PlanVisualization:
        """Append `observation` to the history, and imagine the plans in `decision_info`.

        Candidate plans are subsampled to at most `_MAX_DISPLAYED_PATHS`. If `decision_info` is
        None, only the reconstruction is returned. `frames_played` is the episode's frame count.
        """
        with use_one_thread(), torch.inference_mode():
            latent = self.model.encode(index_observations(observation, None))
            start_state = self.model.observe([self.history], latent, previous_action[None])
            if decision_info is None:
                (reconstruction,) = visualize_observations(self.model.decode(latent))
                return PlanVisualization(reconstruction, reconstruction[:0])
            horizon = len(decision_info.plan)
            candidate_plans = [plans[:, :horizon] for plans, _ in decision_info.generations]
            plans = np.concatenate([decision_info.plan[None], *candidate_plans])
            plans = plans[:: -(-len(plans) // _MAX_DISPLAYED_PATHS)]
            states, outcome = self.model.imagine(start_state, self.model.to_tensor(plans[None]))
            latents = torch.cat([latent, *(state.latent[:1] for state in states)])
            images = visualize_observations(self.model.decode(latents))
        labels = outcome.labels.transpose(0, 1).cpu().numpy()
        paths = (
            project_paths(labels, frames_played)
            if labels.size and (project_paths := self.rendering.project_paths)
            else None
        )
        return PlanVisualization(
            images[0], images[1:], paths, [fitness for _, fitness in decision_info.generations]
        )
