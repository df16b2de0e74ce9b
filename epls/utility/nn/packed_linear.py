"""A frozen linear layer with weights packed for oneDNN: faster on small batches in bfloat16."""

from functools import cache, cached_property

import torch
from torch import Tensor, nn

from epls.utility.nn.mlp import wrap_linear_layers

_EXPECTED_BATCH_SIZE = 64


class PackedLinear(nn.Module):
    """Packs the weights once, where `nn.Linear` does so on every call."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.linear = linear

    @cached_property
    def _packed_weight(self) -> Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(self.linear.weight, _EXPECTED_BATCH_SIZE)

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.requires_grad or not is_packing_supported(inputs.dtype):  # it has no derivative
            return self.linear(inputs)
        return self.multiply_packed(inputs)

    def multiply_packed(self, inputs: Tensor) -> Tensor:
        weight, bias = self._packed_weight, self.linear.bias
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


@cache
def is_packing_supported(dtype: torch.dtype) -> bool:
    """Compare the two private operators with `nn.Linear`, since any release may change them."""
    linear = nn.Linear(3, 2, device="meta")  # its own initialisation would use the global generator
    integers = torch.arange(12, dtype=dtype)  # whose products and sums are exact in bfloat16
    linear.weight = nn.Parameter(integers[:6].view(2, 3), requires_grad=False)
    linear.bias = nn.Parameter(integers[1:3], requires_grad=False)
    inputs = integers.view(4, 3) - 6
    try:
        return torch.equal(PackedLinear(linear).multiply_packed(inputs), linear(inputs))
    except AttributeError, RuntimeError, TypeError:
        return False


def pack_linear_layers(network: nn.Module, device: torch.device) -> None:
    """Replace each `nn.Linear` in `network`, on an x86 CPU."""
    if device.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        wrap_linear_layers(network, PackedLinear)
