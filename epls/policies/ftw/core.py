"""FTW's two-timescale recurrent core (Jaderberg et al. 2019)."""

import math

import torch
from torch import Tensor, nn
from torch.distributions import Normal, kl_divergence

from epls.policies.ftw.memory import Memory, MemoryState
from epls.policies.ftw.settings import FtwSettings

State = dict[str, Tensor]


def compute_std(raw_std: Tensor) -> Tensor:
    """Map unconstrained values to positive standard deviations, with 0 mapped to about 0.1."""
    return nn.functional.softplus(raw_std) * (0.1 / math.log(2)) + 1e-6


class Core(nn.Module):
    """A fast LSTM, with an optional slow LSTM and an optional DNC memory that both share.

    With two timescales, the slow LSTM updates a Gaussian prior every `period` steps, and the output
    is a sample from the fast LSTM's Gaussian posterior.
    """

    def __init__(self, input_size: int, settings: FtwSettings) -> None:
        super().__init__()
        hidden_units, latent_size, self.is_two_timescale = (
            settings.hidden_units,
            settings.latent_size,
            settings.is_two_timescale,
        )
        self.shapes: dict[str, tuple[int, ...]] = {
            "fast": (hidden_units,),
            "fast_cell": (hidden_units,),
        }
        self.memory, head_count = None, settings.read_heads * (1 + self.is_two_timescale)
        read_size = head_count * settings.memory_width * settings.is_memory
        if settings.is_memory:  # each LSTM has separate read heads and receives all read vectors
            self.memory = Memory(
                hidden_units * (1 + self.is_two_timescale),
                settings.memory_slots,
                settings.memory_width,
                head_count,
            )
            self.shapes |= dict(zip(MemoryState._fields, self.memory.shapes, strict=True))
            self.shapes["reads"] = (read_size,)
        if self.is_two_timescale:
            self.shapes |= {"slow": (hidden_units,), "slow_cell": (hidden_units,), "clock": (1,)}
            self.shapes |= {"prior": (2 * latent_size,), "z": (latent_size,)}
            self.slow = nn.LSTMCell(hidden_units + read_size, hidden_units)
            self.to_prior, self.to_posterior = (
                nn.Linear(hidden_units, 2 * latent_size),
                nn.Linear(hidden_units, 2 * latent_size),
            )
        self.fast = nn.LSTMCell(
            input_size + read_size + self.is_two_timescale * (hidden_units + 3 * latent_size),
            hidden_units,
        )
        self.state_size = sum(map(math.prod, self.shapes.values()))
        self.output_size = latent_size if self.is_two_timescale else hidden_units + read_size
        self.period: Tensor
        self.register_buffer("period", torch.tensor(10.0))
        self.gradient_scale = 1.0

    def forward(
        self, inputs: Tensor, is_first: Tensor, noise: Tensor, flat_state: Tensor
    ) -> tuple[Tensor, Tensor, State]:
        """Unroll over `inputs` (steps, sequences, input_size), resetting the state at `is_first`.

        Return the outputs (steps, sequences, output_size), the final state (sequences, state_size)
        and, with two timescales, the prior and posterior parameters of every step.
        """
        parts = flat_state.split([math.prod(shape) for shape in self.shapes.values()], dim=1)
        state = {
            name: part.view(-1, *shape)
            for (name, shape), part in zip(self.shapes.items(), parts, strict=True)
        }
        step_outputs, has_reset = [], is_first.any(dim=1).tolist()
        for step, step_inputs in enumerate(inputs):
            if has_reset[step]:
                keep_mask = (~is_first[step]).float()
                state = {
                    name: tensor * keep_mask.view(-1, *[1] * (tensor.ndim - 1))
                    for name, tensor in state.items()
                }
            step_outputs.append(self._step(state, step_inputs, noise[step]))
        traces = {
            name: torch.stack([outputs[name] for outputs in step_outputs])
            for name in step_outputs[0]
        }
        return (
            traces.pop("output"),
            torch.cat([state[name].flatten(1) for name in self.shapes], 1),
            traces,
        )

    def _step(self, state: State, step_inputs: Tensor, noise: Tensor) -> State:
        """Advance `state` in place by one step, and return that step's outputs."""
        context = [state["reads"]] if self.memory else []
        if self.is_two_timescale:
            is_slow_update = self._step_slow_lstm(state, context)
            context += [
                self._scale_gradient(state["slow"]),
                self._scale_gradient(state["prior"]),
                state["z"],
            ]
        fast_state = self.fast(
            torch.cat([step_inputs, *context], dim=1), (state["fast"], state["fast_cell"])
        )
        state["fast"], state["fast_cell"] = fast_state
        if self.memory:
            controller_outputs = [
                state["fast"],
                *([self._scale_gradient(state["slow"])] if self.is_two_timescale else []),
            ]
            memory_state = MemoryState(*(state[name] for name in MemoryState._fields))
            read_vectors, next_memory_state = self.memory(
                torch.cat(controller_outputs, dim=1), memory_state
            )
            state.update(next_memory_state._asdict(), reads=read_vectors.flatten(1))
        if not self.is_two_timescale:
            return {
                "output": torch.cat([fast_state[0], state["reads"]], 1)
                if self.memory
                else fast_state[0]
            }
        mean, raw_std = self.to_posterior(state["fast"]).chunk(2, dim=1)
        state["z"] = torch.addcmul(mean, std := compute_std(raw_std), noise)
        return {
            "output": state["z"],
            "mean": mean,
            "std": std,
            "prior": state["prior"],
            "is_slow_update": is_slow_update,
        }

    def _step_slow_lstm(self, state: State, reads: list[Tensor]) -> Tensor:
        """Step the slow LSTM and the prior where `period` divides the clock. Return that mask."""
        is_slow_update = state["clock"] % self.period == 0
        state["clock"] = state["clock"] + 1
        if is_slow_update.any():
            slow_inputs = torch.cat([state["fast"], *reads], dim=1)
            slow, cell = self.slow(slow_inputs, (state["slow"], state["slow_cell"]))
            mean, raw_std = self.to_prior(slow).chunk(2, dim=1)
            updates = {
                "slow": slow,
                "slow_cell": cell,
                "prior": torch.cat([mean, compute_std(raw_std)], 1),
            }
            state.update(
                {
                    name: tensor.where(is_slow_update, state[name])
                    for name, tensor in updates.items()
                }
            )
        return is_slow_update

    def _scale_gradient(self, values: Tensor) -> Tensor:
        """Return `values` unchanged, with their gradient multiplied by `gradient_scale`."""
        return values.detach().lerp(values, self.gradient_scale) if values.requires_grad else values


def compute_kl_divergence(p_mean: Tensor, p_std: Tensor, q_mean: Tensor, q_std: Tensor) -> Tensor:
    """Return the KL divergence of p from q, two diagonal Gaussians, summed over the last axis."""
    p, q = (Normal(*pair, validate_args=False) for pair in ((p_mean, p_std), (q_mean, q_std)))
    return kl_divergence(p, q).sum(dim=-1)
