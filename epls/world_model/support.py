"""The penalty on imagined steps that leave the data of a model that never collected its own."""

from collections.abc import Sequence

import torch
from torch import Tensor

from epls.mdrnn.network import State
from epls.world_model.inference import InferenceModel, to_time_major
from epls.world_model.samples import ModelSamples

_MAX_POINT_COUNT = 2048
_RADIUS_QUANTILE = 0.95
_MIN_RADIUS = 0.05  # latents have a standard deviation of about 1


class SupportPenalty:
    """Charges each step by its distance to the nearest training step, beyond a radius.

    A step concatenates a latent with the action taken there. The radius at each depth covers 95%
    of the steps that the model imagines for held-out actions, so plans like the data's are free.
    """

    @torch.no_grad()
    def __init__(self, model: InferenceModel, samples: ModelSamples, weight: float) -> None:
        """A step at twice the radius costs `weight` times the rewards' root mean square."""
        start_contexts, contexts, steps = (x.float().to(model.device) for x in samples[:3])
        latents, actions = start_contexts.tensor_split([model.vae.latent_size], dim=2)
        actions = torch.cat([actions[:, 1:], samples.start_actions.to(actions)[:, None]], dim=1)
        points = torch.cat([latents, actions], dim=2).flatten(0, 1)
        self.points = points[:: -(-len(points) // _MAX_POINT_COUNT)]
        self.squared_norms = self.points.square().sum(dim=1)
        plans = steps[:, None, :, model.vae.latent_size :]
        states, _ = model.imagine(start_state := model.burn_in_state(contexts), plans)
        distances = self._compute_distances([start_state, *states[:-1]], to_time_major(plans))
        distances = distances.where(samples.valid_mask.T.to(model.device), torch.nan)
        radii = distances.nanquantile(_RADIUS_QUANTILE, dim=1).nan_to_num()
        self.radii = radii.clamp(min=_MIN_RADIUS).cummax(dim=0).values
        self.scale = weight * model.mdrnn.reward_unit

    def compute_penalties(self, states: Sequence[State], actions: Tensor) -> Tensor:
        """Return the sums (rollouts,) for `actions` (horizon, rollouts, action) at `states`."""
        radii = self.radii[[min(depth, len(self.radii) - 1) for depth in range(len(states))]]
        excess = self._compute_distances(states, actions) / radii[:, None] - 1
        return self.scale * excess.relu().sum(dim=0)

    def _compute_distances(self, states: Sequence[State], actions: Tensor) -> Tensor:
        """Return each step's distance (horizon, rollouts) to its nearest neighbour."""
        latents = torch.stack([state.latent for state in states])
        steps = torch.cat([latents, actions.float()], dim=2).flatten(0, 1)
        nearest = torch.addmm(self.squared_norms, steps, self.points.T, alpha=-2).amin(dim=1)
        return (nearest + steps.square().sum(dim=1)).clamp(min=1e-12).sqrt().view(len(states), -1)
