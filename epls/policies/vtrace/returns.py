"""V-trace (Espeholt et al. 2018), the off-policy correction for the actors' policy lag."""

import torch
from torch import Tensor


@torch.no_grad()
def compute_vtrace(
    log_ratios: Tensor, rewards: Tensor, discounts: Tensor, values: Tensor, decay: float = 1.0
) -> tuple[Tensor, Tensor]:
    """Return the value targets and policy gradient advantages, with rho and c clipped at 1.

    The first axis is time, and `values` has one more step than the other inputs. `decay` is lambda.
    """
    ratios = log_ratios.exp().clamp(max=1)
    td_errors, trace_coefficients = (
        ratios * (rewards + discounts * values[1:] - values[:-1]),
        decay * ratios * discounts,
    )
    corrections = torch.zeros_like(values)
    for step in reversed(range(len(rewards))):
        corrections[step] = torch.addcmul(
            td_errors[step], trace_coefficients[step], corrections[step + 1]
        )
    targets = values + corrections
    return targets[:-1], ratios * (
        rewards + discounts * values.lerp(targets, decay)[1:] - values[:-1]
    )
