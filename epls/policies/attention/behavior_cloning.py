"""Behavior cloning: fits AttentionAgent's LSTM and output layer to a teacher's actions."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from epls.policies.attention.dagger import Demonstration
from epls.policies.attention.network import AttentionNetwork, Parameters
from epls.utility.nn.sampling import isolate_torch_rng
from epls.utility.numerics.seeds import create_rng

_BATCH_SIZE, _SEQUENCE_LENGTH, _LEARNING_RATE, _WEIGHT_DECAY = 64, 48, 0.01, 0.05


def compute_output_bias(expert_actions: np.ndarray) -> np.ndarray:
    """Return the bias at which the tanh output is the mean of `expert_actions` (n, action)."""
    return np.arctanh(expert_actions.mean(axis=0).clip(-0.99, 0.99))


def clone_behavior(
    network: AttentionNetwork, demonstrations: Sequence[Demonstration], step_count: int, seed: int
) -> Parameters:
    """Train a new LSTM and output layer by mean squared error on sampled subsequences.

    Features are standardized for training, and the standardization is folded into the input
    weights. Return the "input", "recurrent" and "output" matrices of `network.shapes`.
    """
    rng, all_features = (
        create_rng(seed, "first memory"),
        np.concatenate([demonstration.inputs for demonstration in demonstrations]),
    )
    mean, std = all_features.mean(axis=0), all_features.std(axis=0) + 0.05
    sequences = [
        torch.from_numpy(
            np.hstack([(demonstration.inputs - mean) / std, demonstration.expert_actions])
        )
        for demonstration in demonstrations
    ]
    lengths = np.array([len(sequence) for sequence in sequences])
    with isolate_torch_rng(seed):
        lstm = nn.LSTM(len(mean), network.settings.hidden_units)
        output = nn.Linear(network.settings.hidden_units, network.action_size)
    output.bias.data = torch.from_numpy(
        compute_output_bias(
            np.concatenate([demonstration.expert_actions for demonstration in demonstrations])
        )
    )
    output.weight.data.zero_()
    parameter_groups = [
        {"params": [*lstm.parameters(), output.weight]},
        {"params": output.bias, "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(parameter_groups, weight_decay=_WEIGHT_DECAY, fused=True)  # type: ignore[arg-type]
    for step in range(step_count):
        indices = rng.choice(len(sequences), _BATCH_SIZE, p=lengths / lengths.sum())
        starts = (rng.integers(lengths[indices]) - _SEQUENCE_LENGTH // 2).clip(0)
        segments = [
            sequences[index][start : start + _SEQUENCE_LENGTH]
            for index, start in zip(indices, starts, strict=True)
        ]
        inputs, targets = pad_sequence(segments).split([len(mean), network.action_size], dim=-1)
        valid_mask = torch.arange(len(inputs))[:, None] < torch.tensor(
            [len(segment) for segment in segments]
        )
        optimizer.zero_grad()
        (output(lstm(inputs)[0]).tanh() - targets)[valid_mask].square().mean().backward()
        for group in optimizer.param_groups:
            group["lr"] = _LEARNING_RATE * (1 - step / step_count)
        optimizer.step()
    input_weight, recurrent_weight, input_bias, recurrent_bias = (
        parameter.detach().numpy() for parameter in lstm.parameters()
    )
    return {
        "input": np.column_stack([input_weight / std, input_bias - input_weight @ (mean / std)]),
        "recurrent": np.column_stack([recurrent_weight, recurrent_bias]),
        "output": np.column_stack(
            [parameter.detach().numpy() for parameter in output.parameters()]
        ),
    }
