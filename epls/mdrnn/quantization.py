"""Converts a frozen MDRNN for an AVX2 CPU: integer products, and fused elementwise operators."""

import numpy as np
import torch
from torch import Tensor

from epls.mdrnn.network import MDRNN, compute_mixture_mean, update_lstm_cell
from epls.utility.nn.mlp import wrap_linear_layers
from epls.utility.nn.quantized_linear import QuantizedLinear
from epls.utility.numerics.jit import compile_kernel

_SATURATED_INPUT = 9.94  # where `_write_sigmoids` reaches 1
_FRACTION_COEFFICIENTS = tuple(map(np.float32, (135135, 17325, 378, 62370, 3150, 28)))


def quantize_mdrnn(mdrnn: MDRNN) -> None:
    """Convert a float32 `mdrnn` on the CPU in place. It stays differentiable in its inputs."""
    wrap_linear_layers(mdrnn, QuantizedLinear)
    mdrnn.update_cell, mdrnn.compute_mean = _update_cell_fused, _compute_mean_fused


def _update_cell_fused(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    if gates.requires_grad or cell.requires_grad:
        return update_lstm_cell(gates, cell)
    hidden, next_cell = _update_cell_arrays(gates.numpy(), cell.contiguous().numpy())
    return torch.from_numpy(hidden), torch.from_numpy(next_cell)


def _compute_mean_fused(means: Tensor, logits: Tensor) -> Tensor:
    if means.requires_grad:
        return compute_mixture_mean(means, logits)
    return torch.from_numpy(_compute_mean_arrays(means.numpy(), logits.numpy()))


@compile_kernel(error_model="numpy")
def _compute_mean_arrays(means: np.ndarray, logits: np.ndarray) -> np.ndarray:
    result = np.zeros((len(means), means.shape[2]), np.float32)
    for row in range(len(means)):
        weights = np.exp(logits[row] - logits[row].max())
        weights /= weights.sum()
        for component, weight in enumerate(weights):
            for index in range(means.shape[2]):
                result[row, index] += weight * means[row, component, index]
    return result


@compile_kernel(fastmath={"contract"}, error_model="numpy")
def _write_sigmoids(values: np.ndarray, results: np.ndarray) -> None:
    """Use Lambert's continued fraction for tanh(value / 2). The error is under 0.00005."""
    half, limit = np.float32(0.5), np.float32(_SATURATED_INPUT)
    a0, a1, a2, b1, b2, b3 = _FRACTION_COEFFICIENTS
    for index in range(len(values)):
        value = limit if values[index] > limit else values[index]
        x = half * (-limit if value < -limit else value)
        square = x * x
        numerator = a0 + square * (a1 + square * (a2 + square))
        denominator = a0 + square * (b1 + square * (b2 + square * b3))
        results[index] = half + half * x * numerator / denominator


@compile_kernel(fastmath={"contract"})
def _update_cell_arrays(gates: np.ndarray, cell: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute `update_lstm_cell` a row at a time, in loops that are simple enough to vectorise."""
    hidden, next_cell = np.empty_like(cell), np.empty_like(cell)
    unit_count, activations = cell.shape[1], np.empty(gates.shape[1], np.float32)
    input_gate, forget_gate, output_gate, candidate = activations.reshape(4, unit_count)
    one, two, four = np.float32(1), np.float32(2), np.float32(4)
    for row in range(len(cell)):
        old_values, values, outputs = cell[row], next_cell[row], hidden[row]
        _write_sigmoids(gates[row], activations)
        for unit in range(unit_count):
            update = input_gate[unit] * (four * candidate[unit] - two)
            values[unit] = forget_gate[unit] * old_values[unit] + update
        _write_sigmoids(values, outputs)
        for unit in range(unit_count):
            outputs[unit] = output_gate[unit] * (two * outputs[unit] - one)
    return hidden, next_cell
