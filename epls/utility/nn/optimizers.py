"""Optimizers with a serializable state, and the learning rate schedule."""

from functools import partial
from typing import Any

import torch

from epls.utility.nn.muon import Muon
from epls.utility.storage.tensor_files import Tensors, add_prefix, strip_prefix

_WARM_UP_FRACTION = 0.03


def compute_learning_rate_scale(progress_fraction: float) -> float:
    """Return the fraction of the peak learning rate: linear warm-up, then linear decay to zero."""
    return min(progress_fraction / _WARM_UP_FRACTION, 1 - progress_fraction)


class OptimizerGroup:
    """The optimizers of one network, stepped and checkpointed together.

    `method` is muon (with Adam for 1-D parameters), adam or rmsprop. `weight_decay` applies only to
    Muon's parameters, and `epsilon` only to RMSProp.
    """

    def __init__(
        self, network: torch.nn.Module, method: str, weight_decay: float = 0, epsilon: float = 1e-8
    ) -> None:
        self.network, self.weights = network, list(network.parameters())
        self.optimizers: list[torch.optim.Optimizer]
        create_adam = partial(torch.optim.Adam, fused=True, capturable=self.weights[0].is_cuda)
        if method == "muon":
            self.optimizers = [
                Muon([weight for weight in self.weights if weight.ndim > 1], weight_decay),
                create_adam([weight for weight in self.weights if weight.ndim == 1]),
            ]
        elif method == "adam":
            self.optimizers = [create_adam(self.weights)]
        else:
            self.optimizers = [RmsProp(self.weights, {"lr": 0.0, "epsilon": epsilon})]

    def step(self, loss: torch.Tensor, learning_rate: float, max_norm: float) -> bool:
        """Backpropagate `loss`, clip the gradient norm to `max_norm`, and update the weights.

        Return False, and skip the update, if the loss or the gradient norm is not finite.
        """
        if not (loss + self.compute_gradients(loss, max_norm)).isfinite():
            return False
        self.apply_gradients(learning_rate)
        return True

    def compute_gradients(self, loss: torch.Tensor, max_norm: float) -> torch.Tensor:
        """Backpropagate `loss`, and return the gradient's norm before clipping to `max_norm`."""
        self.network.zero_grad()
        loss.backward()
        return torch.nn.utils.clip_grad_norm_(self.weights, max_norm, foreach=True)

    def apply_gradients(self, learning_rate: torch.Tensor | float) -> None:
        for optimizer in self.optimizers:
            optimizer.param_groups[0]["lr"] = learning_rate
            optimizer.step()

    def get_state(self) -> dict[str, torch.Tensor]:
        """Return the network's weights and the optimizers' states as one flat dict of tensors."""
        tensors = add_prefix("network", self.network.state_dict())
        for optimizer_index, optimizer in enumerate(self.optimizers):
            for index, state in optimizer.state_dict()["state"].items():
                tensors |= add_prefix(f"optimiser{optimizer_index}.{index}", state)
        return tensors

    def restore_state(self, tensors: Tensors) -> None:
        self.network.load_state_dict(strip_prefix("network", tensors))
        for optimizer_index, optimizer in enumerate(self.optimizers):
            groups = optimizer.state_dict()["param_groups"]
            state = {
                i: strip_prefix(f"optimiser{optimizer_index}.{i}", tensors)
                for i in groups[0]["params"]
            }
            nonempty_state = {index: entry for index, entry in state.items() if entry}
            optimizer.load_state_dict({"state": nonempty_state, "param_groups": groups})


class RmsProp(torch.optim.Optimizer):
    """RMSProp with epsilon inside the square root, as in the papers. PyTorch adds it outside."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for weight in (parameter for parameter in group["params"] if parameter.grad is not None):
            mean_square = self.state[weight].setdefault("squares", torch.zeros_like(weight))
            mean_square.lerp_(weight.grad.square(), 0.01)
            weight.addcdiv_(
                weight.grad, (mean_square + group["epsilon"]).sqrt(), value=-group["lr"]
            )
