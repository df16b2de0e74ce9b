"""The Muon optimizer (Jordan et al. 2024): Nesterov momentum with orthogonalized updates."""

from collections.abc import Iterable
from typing import Any

import torch

from epls.utility.nn.cuda_graphs import iterate_concurrently
from epls.utility.nn.devices import select_compute_dtype

_MOMENTUM = 0.9
_ITERATION_COUNT, _LINEAR, _CUBIC, _QUINTIC = 5, 3.4445, -4.7750, 2.0315
_MIN_GRAM_ROW_COUNT = 64  # below it, the calls cost more than the arithmetic


class Muon(torch.optim.Optimizer):
    """Unlike `torch.optim.Muon`, accepts convolution kernels, and uses bfloat16 only if native.

    Updates are scaled to an RMS of 0.2 times the learning rate (Liu et al. 2025), so that the Adam
    optimizer of the same network's 1-D parameters can share that rate.
    """

    def __init__(self, matrices: Iterable[torch.Tensor], weight_decay: float) -> None:
        super().__init__(matrices, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = (weight for weight in group["params"] if weight.grad is not None)
            for weight in iterate_concurrently(weights):
                assert weight.grad is not None
                state = self.state[weight]
                if not state:
                    state["momentum"] = torch.zeros_like(weight)
                momentum = state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
                update = _orthogonalize_matrix(weight.grad.lerp(momentum, _MOMENTUM).flatten(1))
                step_size = group["lr"] * 0.2 * max(update.shape) ** 0.5
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                if isinstance(step_size, torch.Tensor):  # `alpha` would wait for the device
                    update, step_size = update * step_size, 1
                weight.sub_(update.reshape(weight.shape), alpha=step_size)


def _orthogonalize_matrix(matrix: torch.Tensor) -> torch.Tensor:
    """Approximately orthogonalize a 2-D `matrix` with five quintic Newton-Schulz iterations."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalize_matrix(matrix.T).T
    matrix = (matrix / (matrix.norm() + 1e-12)).to(select_compute_dtype(matrix.device))
    row_count, column_count = matrix.shape
    if matrix.dtype == torch.float32 and _MIN_GRAM_ROW_COUNT <= row_count <= column_count / 2:
        return _compute_inverse_root(matrix @ matrix.T) @ matrix
    for _ in range(_ITERATION_COUNT):
        matrix = torch.addmm(matrix, _compute_factor(matrix @ matrix.T), matrix, beta=_LINEAR)
    return matrix


def _compute_factor(gram: torch.Tensor) -> torch.Tensor:
    """Return an iteration's polynomial in `gram`, without the constant term."""
    return torch.addmm(gram, gram, gram, beta=_CUBIC, alpha=_QUINTIC)


def _compute_inverse_root(gram: torch.Tensor) -> torch.Tensor:
    """Return the product of all iterations' polynomials, which needs no wide matrix product.

    It squares the condition number, which bfloat16 would not survive.
    """
    product = None
    for remaining_count in reversed(range(_ITERATION_COUNT)):
        factor = _compute_factor(gram)
        factor.diagonal().add_(_LINEAR)
        product = factor if product is None else factor @ product
        if remaining_count:
            gram = factor @ gram @ factor
    assert product is not None
    return product
