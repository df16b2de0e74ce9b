"""The multilayer perceptron that several networks share."""

from torch import nn


def build_mlp(
    input_size: int, hidden_units: int, output_size: int, is_normalized: bool = False
) -> nn.Sequential:
    """Return an MLP with two hidden SiLU layers. `is_normalized` adds LayerNorm to the first."""
    return nn.Sequential(
        *build_hidden_layers(input_size, hidden_units, is_normalized),
        nn.Linear(hidden_units, output_size),
    )


def build_hidden_layers(input_size: int, hidden_units: int, is_normalized: bool) -> nn.Sequential:
    """Return the layers of `build_mlp` that precede its output layer."""
    return nn.Sequential(
        nn.Linear(input_size, hidden_units),
        *([nn.LayerNorm(hidden_units)] if is_normalized else []),
        nn.SiLU(),
        nn.Linear(hidden_units, hidden_units),
        nn.SiLU(),
    )


def wrap_linear_layers(network: nn.Module, wrapper_class: type[nn.Module]) -> None:
    """Replace each `nn.Linear` in `network`, at any depth, with `wrapper_class(layer)`."""
    for name, layer in list(network.named_children()):
        if isinstance(layer, nn.Linear):
            setattr(network, name, wrapper_class(layer))
        else:
            wrap_linear_layers(layer, wrapper_class)
