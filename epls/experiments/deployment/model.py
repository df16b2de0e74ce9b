"""The world model that `epls.load_model` returns, which takes and gives native values."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from epls.environment.components import GameComponents
from epls.environment.native_batches import (
    Shape,
    convert_command,
    restore_observations,
    split_commands,
    split_observations,
    stack_values,
)
from epls.utility.runtime.errors import InputError
from epls.utility.spaces.observations import concatenate_observations, stack_observations
from epls.vae.network import encode_observations
from epls.world_model.inference import InferenceModel
from epls.world_model.trajectories import imagine_trajectories

_DECODING_BATCH_SIZE = 256


@dataclass(frozen=True)
class ImaginedSteps:
    """The mean prediction after each action. The arrays start with the axes (..., actions)."""

    latents: np.ndarray
    rewards: np.ndarray
    continues: np.ndarray
    """The probability that the step does not terminate the episode."""
    infos: dict[str, np.ndarray]


class LoadedModel:
    """A frozen world model. Every argument may have leading batch axes, and results keep them."""

    def __init__(self, model: InferenceModel, game: GameComponents) -> None:
        self._model, self._game = model, game
        self.observation_space = game.env_factory.info.observation_space
        self.action_space = game.env_factory.info.action_space
        self.latent_size, self.action_repeat = model.vae.latent_size, game.action_repeat

    def encode(self, observations: Any) -> np.ndarray:
        """Return the latents (..., latent_size) of native observations."""
        adapter = self._game.observation_adapter
        values, shape = split_observations(adapter, self.observation_space, observations)
        if not values:
            raise InputError("observations is empty.")
        batch = stack_observations(list(map(adapter.convert_observation, values)))
        latents = encode_observations(self._model.vae, batch, self._model.device)
        return self._model.to_array(latents).reshape(*shape, -1)

    @torch.inference_mode()
    def decode(self, latents: ArrayLike) -> Any:
        """Map latents (..., latent_size) to the observed parts of native observations."""
        array = np.array(latents, np.float32)
        if (
            array.shape[-1:] != (self.latent_size,)
            or not array.size
            or not np.isfinite(array).all()
        ):
            raise InputError(
                f"latents must be finite, with shape (..., {self.latent_size}), got {array.shape}."
            )
        batches = (
            self._model.to_tensor(array).view(-1, self.latent_size).split(_DECODING_BATCH_SIZE)
        )
        batch = concatenate_observations(list(map(self._model.decode, batches)))
        values = restore_observations(self._game.observation_adapter, batch)
        return stack_values(values, array.shape[:-1])

    @torch.inference_mode()
    def imagine(self, observations: Any, past_actions: Any, actions: Any) -> ImaginedSteps:
        """Predict the result of each of `actions`, which follow the last of `observations`.

        `observations` has one entry per decision, oldest first, and `past_actions` the ones between
        them. The batch axes of the three broadcast together.
        """
        latents = self.encode(observations)
        past, plans = map(self._convert_actions, (past_actions, actions))
        if latents.ndim < 2 or plans.ndim < 2 or not plans.size:
            raise InputError("observations and actions must each be a sequence of at least one.")
        history_length = latents.shape[-2]
        if (past.shape[-2:-1] if past.size else (0,)) != (history_length - 1,):
            raise InputError(
                f"{history_length} observations need {history_length - 1} past_actions, but those "
                f"have the leading axes {past.shape[:-1]}."
            )
        past = past if past.size else np.zeros((0, plans.shape[-1]), np.float32)
        past = np.insert(past, 0, 0, axis=-2)  # an episode's first step has no action
        window = np.arange(history_length - self._model.mdrnn.context_frames, history_length).clip(
            0
        )
        shape, (latents, past, plans) = _flatten_batches(
            latents[..., window, :], past[..., window, :], plans
        )
        tensors = map(self._model.to_tensor, (np.concatenate([latents, past], axis=2), plans))
        result = imagine_trajectories(self._model, self._game, *tensors)

        def restore_axes(tensor: torch.Tensor) -> np.ndarray:
            return self._model.to_array(tensor).reshape(*shape, *tensor.shape[1:])

        return ImaginedSteps(
            restore_axes(result.latents),
            restore_axes(result.rewards),
            restore_axes(result.continues),
            {key: restore_axes(values) for key, values in result.infos.items()},
        )

    def _convert_actions(self, commands: Any) -> np.ndarray:
        adapter, size = self._game.action_adapter, self._game.action_space.size
        if commands is None or (isinstance(commands, np.ndarray) and not commands.size):
            commands = []
        values, shape = split_commands(self.action_space, commands)
        actions = [convert_command(adapter, self.action_space, value) for value in values]
        return np.array(actions, np.float32).reshape(*shape, size)


def _flatten_batches(*sequences: np.ndarray) -> tuple[Shape, list[np.ndarray]]:
    """Broadcast arrays (..., steps, size) to one batch shape. Return it, and (n, steps, size)."""
    shapes = [array.shape[:-2] for array in sequences]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError as error:
        raise InputError(
            f"observations, past_actions and actions have the batch shapes {shapes}."
        ) from error
    return shape, [
        np.broadcast_to(x, (*shape, *x.shape[-2:])).reshape(prod(shape), *x.shape[-2:]).copy()
        for x in sequences
    ]
