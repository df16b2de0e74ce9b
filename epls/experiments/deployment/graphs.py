"""The modules that are traced into ONNX graphs. They run the agent's own code on one episode."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from epls.planning.agent import PlanningAgent
from epls.utility.nn.traced_array import TracedArray
from epls.utility.numerics.seeds import BatchedRng
from epls.utility.runtime.errors import InputError
from epls.world_model.inference import InferenceModel, shift_context
from epls.world_model.trajectories import apply_command_map


class TracedModel(InferenceModel):
    """A float32 model whose arrays are `TracedArray`."""

    def to_tensor(self, array: Any) -> Tensor:
        return array.tensor if isinstance(array, TracedArray) else super().to_tensor(array)

    def to_array(self, tensor: Tensor) -> Any:
        return TracedArray(tensor)


@dataclass
class _InputRng(BatchedRng):
    """Takes its samples from a graph's `noise` input, in order, and records each call."""

    noise: Tensor | None
    draws: list[tuple[str, int, int]] = field(default_factory=list)
    """Each call's method, its number of samples, and the limit of its integers."""

    def __len__(self) -> int:
        return 1

    def uniform(self, *shape: int) -> Any:
        return self._take_samples("uniform", shape, 0)

    def normal(self, *shape: int) -> Any:
        return self._take_samples("normal", shape, 0)

    def integers(self, limit: int, *shape: int) -> Any:
        return self._take_samples("integers", shape, limit).astype(int)

    def _take_samples(self, method: str, shape: Sequence[int], limit: int) -> TracedArray:
        start, count = sum(draw[1] for draw in self.draws), int(np.prod(shape))
        self.draws.append((method, count, int(limit)))
        values = torch.zeros(count) if self.noise is None else self.noise[start : start + count]
        return TracedArray(values.reshape(1, *shape).clone())


class EncoderGraph(nn.Module):
    """Maps a batch of observations, one input per part, to latents."""

    def __init__(self, model: InferenceModel) -> None:
        super().__init__()
        self.vae, self.device = model.vae, model.device

    def forward(self, *parts: Any) -> Tensor:
        return self.vae.encode(dict(zip(self.vae.spec, parts, strict=True)), self.device)


class DecisionGraph(nn.Module):
    """One decision, with the episode's history and the planner's plans as inputs and outputs.

    Both are NaN at an episode's start.
    """

    def __init__(self, agent: PlanningAgent, model: TracedModel) -> None:
        super().__init__()
        self.agent, self.vae, self.mdrnn = replace(agent, model=model), model.vae, model.mdrnn
        self.draws: list[tuple[str, int, int]] = []

    def forward(
        self,
        parts: Sequence[Any],
        previous_action: Tensor,
        action_mask: Tensor,
        history: Tensor,
        plans: Tensor | None,
        noise: Tensor | None,
    ) -> tuple[Tensor, ...]:
        """Return `command`, `action`, `is_feasible`, and the next `history` and `plans`."""
        agent, rng = self.agent, _InputRng(noise)
        latent = agent.model.encode(dict(zip(self.vae.spec, (x[None] for x in parts), strict=True)))
        step = torch.cat([latent[0], previous_action])
        history = shift_context(torch.where(history.isnan(), step, history), step)
        masks: Any = TracedArray(action_mask[None]) if agent.planner.space.discrete_slices else None
        decision: Any = agent.search_plans(
            agent.model.burn_in_state(history[None]),
            [TracedArray(plans) if plans is not None and plans.ndim == 3 else None],
            rng,
            masks,
        )
        self.draws, (next_plans,) = rng.draws, decision.planner_states
        is_builtin = type(agent.planner).__module__.startswith("epls.")
        if next_plans is not None and not is_builtin:  # only `shift_plans` reads NaN as no state
            raise InputError("The planner keeps a state of its own, which cannot be exported.")
        action = decision.plans.tensor[0, 0]
        return (
            apply_command_map(agent.game.action_adapter.create_command_map(), action),
            action,
            torch.ones(1, dtype=torch.bool)
            if decision.is_feasible is None
            else decision.is_feasible.tensor,
            history,
            torch.zeros(1) if next_plans is None else next_plans.tensor,
        )
