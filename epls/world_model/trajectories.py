"""Imagined trajectories in the environment's own terms, as a user's objective reads them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from epls.environment.action_adapters import CommandMap
from epls.environment.components import GameComponents
from epls.environment.native_batches import unflatten_commands
from epls.environment.observation_parts import CategoricalPart
from epls.mdrnn.network import Outcome, State
from epls.utility.numerics.expression import FormulaEvaluator
from epls.utility.runtime.errors import InputError
from epls.utility.spaces.nested import nest_leaves
from epls.utility.spaces.observations import index_observations
from epls.world_model.inference import InferenceModel

_ATTRIBUTES = {
    "observation": "observations",
    "action": "actions",
    "reward": "rewards",
    "info": "infos",
}


def apply_command_map(command_map: CommandMap, actions: Tensor) -> Tensor:
    """Map actions (..., size) to flattened commands. A soft discrete choice gives its mean."""
    matrix, offset, low, high, is_rounded = map(actions.new_tensor, command_map)
    values = actions @ matrix + offset
    if command_map.is_rounded.any():
        values = torch.where(is_rounded > 0, values.floor(), values)
    return values.clamp(low, high)


class Trajectories:
    """A batch of imagined trajectories. Each float32 tensor starts with the axes (plans, horizon).

    Step t holds an action, and the observation, reward and `info` that result from it. An attribute
    is computed when it is first read.
    """

    def __init__(
        self,
        model: InferenceModel,
        game: GameComponents,
        latents: Tensor,
        outcome: Outcome,
        actions: Tensor,
    ) -> None:
        self._model, self._game = model, game
        self.latents, self.outcome, self.model_actions = latents, outcome, actions

    @cached_property
    def rewards(self) -> Tensor:
        return self.outcome.reward + self._model.mdrnn.reward_baseline

    @cached_property
    def continues(self) -> Tensor:
        """The probability that each step does not terminate the episode."""
        return (-self.outcome.terminal_logit).sigmoid()

    @cached_property
    def actions(self) -> Any:
        """The native actions, nested like the action space."""
        command_map = self._game.action_adapter.create_command_map()
        commands = apply_command_map(command_map, self.model_actions)
        return nest_leaves(unflatten_commands(self._game.env_factory.info.action_space, commands))

    @cached_property
    def observations(self) -> Any:
        """The decoded parts that are not images, nested like the observation space."""
        vectors = self._model.vae.decode_vectors(self.latents.flatten(0, 1))
        if not vectors:
            raise InputError("The model observes only images, so it has no observation to read.")
        return nest_leaves(
            {
                part.path: (
                    vectors[part.name] + part.low
                    if isinstance(part, CategoricalPart)
                    else vectors[part.name]
                ).reshape(*self.latents.shape[:2], *part.shape)
                for part in self._game.observation_adapter.parts
                if part.name in vectors
            }
        )

    @cached_property
    def infos(self) -> dict[str, Tensor]:
        """The game's labels, if the model predicts them, and `real_environment.info_keys`."""
        label_names = self._game.labels.names[: self.outcome.labels.shape[2]]
        return {name: self.outcome.labels[..., i] for i, name in enumerate(label_names)} | {
            key: self.outcome.infos[..., i] for i, key in enumerate(self._model.mdrnn.info_keys)
        }

    def encode(self, observation: Any) -> Tensor:
        """Return the latent (latent,) of one native observation."""
        converted = self._game.observation_adapter.convert_observation(observation)
        return self._model.encode(index_observations(converted, None))[0]

    def split_steps(self) -> Trajectories:
        """Return each step as a trajectory of its own: (plans * horizon, 1)."""
        return self.replace_tensors([tensor.flatten(0, 1)[:, None] for tensor in self.tensors])

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """The latents, the model's actions, and the fields of its `Outcome`."""
        return self.latents, self.model_actions, *self.outcome

    def replace_tensors(self, tensors: Sequence[Tensor]) -> Trajectories:
        latents, actions, *outcome = tensors
        return Trajectories(self._model, self._game, latents, Outcome(*outcome), actions)

    def create_formula_evaluator(self) -> FormulaEvaluator:
        return FormulaEvaluator(
            lambda name: getattr(self, _ATTRIBUTES[name]),
            tuple(self.latents.shape[:2]),
            torch,
            lambda values: torch.as_tensor(values, dtype=torch.float32, device=self.latents.device),
        )


def create_trajectories(
    model: InferenceModel,
    game: GameComponents,
    states: Sequence[State],
    outcome: Outcome,
    actions: Tensor,
) -> Trajectories:
    """Convert `InferenceModel.imagine`'s result, and the time-major `actions` that led to it."""
    latents = torch.stack([state.latent for state in states], dim=1)
    outcome = Outcome(*(tensor.transpose(0, 1) for tensor in outcome))
    return Trajectories(model, game, latents, outcome, actions.transpose(0, 1))


def imagine_trajectories(
    model: InferenceModel, game: GameComponents, contexts: Tensor, plans: Tensor
) -> Trajectories:
    """Imagine one of `plans` (n, horizon, action) from each of `contexts`."""
    states, outcome = model.imagine(model.burn_in_state(contexts), plans[:, None])
    return create_trajectories(model, game, states, outcome, plans.transpose(0, 1))
