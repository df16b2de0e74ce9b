"""A frozen float32 linear layer that multiplies in 16-bit integers: faster on an AVX2 CPU."""

import numpy as np
import torch
from torch import Tensor, nn

from epls.utility.numerics.integer_product import compute_quantized_product, pack_weights


class QuantizedLinear(nn.Module):
    """The error of an output is about 0.001% of the input's norm times its weights' norm."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.linear = linear
        panels, steps = pack_weights(linear.weight.numpy(force=True))
        # Torch aligns its memory to cache lines, and NumPy does not.
        aligned_panels = torch.from_numpy(panels).clone(memory_format=torch.contiguous_format)
        self._operands = aligned_panels.numpy(), steps, linear.bias.numpy(force=True)

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.requires_grad:  # the kernel has no derivative
            return self.linear(inputs)
        array = np.ascontiguousarray(inputs.numpy())
        outputs = compute_quantized_product(array.reshape(-1, array.shape[-1]), *self._operands)
        return torch.from_numpy(outputs.reshape(array.shape[:-1] + outputs.shape[1:]))
