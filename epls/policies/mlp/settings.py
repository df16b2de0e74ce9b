"""The MLP policy's settings and registration."""

from itertools import pairwise
from typing import Annotated, Literal

from pydantic import Field

from epls.policies.context import PolicyConditions
from epls.policies.evolution.memory import check_population_memory
from epls.policies.registry import PolicyKind, register_policy_kind
from epls.utility.config.settings import (
    LOWER_CASE,
    Count,
    Hashed,
    Settings,
)
from epls.utility.runtime.memory import check_memory


class MlpSettings(Settings):
    """The `policy.mlp` config block."""

    hidden_units: Hashed[Annotated[list[Count], Field(max_length=8)]] = [40, 40]
    """The width of each hidden layer. An empty list gives a linear policy."""
    activation: Hashed[Annotated[Literal["tanh", "relu"], LOWER_CASE]] = "tanh"
    """The activation function of the hidden layers."""
    output: Hashed[Annotated[Literal["tanh", "linear", "sigmoid", "softmax"], LOWER_CASE]] = "tanh"
    """The output activation, which maps the last layer to the action range. Discrete actions use
    the argmax."""
    input_size: Hashed[Count | None] = None
    """Use only the first `input_size` elements of the observation. The default is all of them."""
    is_time_input: Hashed[bool] = False
    """Append the episode's decision count, divided by 1000, to the input."""
    is_output_noise: Hashed[bool] = False
    """Add Gaussian noise to the last layer, with evolved standard deviations."""


def validate_training(conditions: PolicyConditions) -> None:
    """Raise `InputError` if even a policy with one input and one output exceeds the memory."""
    layer_sizes = pairwise([1, *conditions.settings.get_block(MlpSettings).hidden_units, 1])
    weight_count = sum(rows * columns for rows, columns in layer_sizes)
    check_memory({"policy.mlp.hidden_units": 128 * weight_count})
    check_population_memory(conditions.settings, weight_count)


register_policy_kind(
    PolicyKind(
        "mlp",
        blocks={"mlp": MlpSettings},
        observation_type="vector",
        factory_module="epls.policies.mlp.factory",
        validate_training=validate_training,
        defaults={"action_repeat": 1},
        stored_names={"input_size": "readings"},
    )
)
