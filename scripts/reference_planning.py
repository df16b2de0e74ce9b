"""The planning benchmark's baseline: an MDRNN of the same sizes in plain float32 PyTorch."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn


class ReferenceModel(nn.Module):
    """An LSTM with one linear head: mixture means, log stds and logits, reward and termination."""

    def __init__(self, sizes: Mapping[str, int]) -> None:
        super().__init__()
        latent_size, self.gaussian_count = sizes["latent_size"], sizes["num_gaussians"]
        input_size, self.hidden_size = latent_size + sizes["action_size"], sizes["hidden_units"]
        self.cell, self.lstm = (
            nn.LSTMCell(input_size, self.hidden_size),
            nn.LSTM(input_size, self.hidden_size),
        )
        self.output_sizes = [
            self.gaussian_count * latent_size,
            self.gaussian_count * latent_size,
            self.gaussian_count,
            1,
            1,
        ]
        self.head = nn.Linear(self.hidden_size, sum(self.output_sizes))

    def score_batch(self, latents: Tensor, plans: Tensor) -> Tensor:
        """Roll out the mixture mean for all plans in one batch, as model-based RL libraries do.

        `latents` is (episodes, latent_size) and `plans` is (episodes, candidates, horizon,
        action_size). The returns are shaped (episodes * candidates,).
        """
        latent = latents.repeat_interleave(plans.shape[1], dim=0)
        state = (torch.zeros(len(latent), self.hidden_size),) * 2
        total_reward = torch.zeros(len(latent))
        for action in plans.flatten(0, 1).unbind(1):
            state = self.cell(torch.cat([latent, action], dim=1), state)
            means, _, logits, reward, _ = self.head(state[0]).split(self.output_sizes, dim=1)
            weights = logits.softmax(dim=1)[..., None]
            latent = (means.unflatten(1, (self.gaussian_count, -1)) * weights).sum(dim=1)
            total_reward += reward[:, 0]
        return total_reward

    def score_one(self, latent: Tensor, plan: Tensor) -> float:
        """Return the sampled return of one plan, stepping `nn.LSTM` as the paper describes."""
        state, total_reward = None, 0.0
        for action in plan:
            output, state = self.lstm(torch.cat([latent, action])[None], state)
            means, log_stds, logits, reward, _ = self.head(output[0]).split(self.output_sizes)
            component = torch.multinomial(logits.softmax(dim=0), 1).item()
            mean, log_std = (
                x.view(self.gaussian_count, -1)[int(component)] for x in (means, log_stds)
            )
            latent = torch.normal(mean, log_std.exp())
            total_reward += reward.item()
        return total_reward
