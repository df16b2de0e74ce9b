"""The learner: updates one member from a round's experience, by V-trace or imitation."""

import math
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from epls.policies.vtrace.actor import Arrays
from epls.policies.vtrace.member import Member, NetworkFactory, create_network
from epls.policies.vtrace.network import Experience, Network, Outputs
from epls.policies.vtrace.returns import compute_vtrace
from epls.policies.vtrace.settings import LearningSettings
from epls.utility.nn.devices import enable_determinism, use_one_thread
from epls.utility.nn.optimizers import OptimizerGroup
from epls.utility.nn.tensor_trees import move_tensors
from epls.utility.numerics.seeds import create_rng
from epls.utility.runtime.errors import InputError
from epls.utility.storage.tensor_files import Tensors, add_prefix, strip_prefix

_REPLAY_PREFIX = "replay"


@dataclass(frozen=True)
class Learner:
    """A picklable job that runs one epoch of minibatch updates on one member's sequences."""

    network_factory: NetworkFactory
    settings: LearningSettings
    learning_rate_scale: float
    device: torch.device
    seed_keys: tuple[int, ...]
    """The keys from which this round's random streams are derived."""

    def __call__(self, job: tuple[int, Member, Arrays]) -> tuple[int, Member, dict[str, float]]:
        """Return the member's index, the updated member and its mean losses."""
        (member_index, member, arrays), settings = job, self.settings
        seed = int(create_rng(*self.seed_keys, "learner", member_index).integers(2**31))
        rng, mean_losses = torch.Generator().manual_seed(seed), Counter[str]()
        enable_determinism(self.device)
        network = create_network(self.network_factory).to(self.device)
        optimizer = OptimizerGroup(network, settings.optimiser, epsilon=settings.rmsprop_epsilon)
        optimizer.restore_state(tensors := member.to_tensors())
        network.apply_hyperparameters(member.hyperparameters)
        experience = self._build_experience(arrays, network)
        replay = network.extend_replay(
            move_tensors(strip_prefix(_REPLAY_PREFIX, tensors), self.device),
            experience,
            _compute_internal_rewards(member, experience),
        )
        order = torch.randperm(experience.views.shape[1], generator=rng)
        order = order[: math.ceil(len(order) * settings.learned_share)]
        batches = order.tensor_split(max(round(len(order) / settings.batch_size), 1))
        with use_one_thread():
            for sequence_indices in batches:
                batch = experience.select_sequences(sequence_indices)
                losses = self._compute_losses(network, member, batch, replay, rng)
                loss = torch.stack(
                    [member.hyperparameters.get(name, 1) * term for name, term in losses.items()]
                ).sum()
                if settings.optimiser == "rmsprop":  # rmsprop_epsilon assumes a summed loss
                    loss = loss * batch.actions.numel()
                learning_rate = member.hyperparameters["learning_rate"] * self.learning_rate_scale
                if not optimizer.step(loss, learning_rate, settings.gradient_clip):
                    raise InputError(
                        f"The loss or gradient of member {member_index} is no longer finite. "
                        f"Lower learning_rate={member.hyperparameters['learning_rate']:g}."
                    )
                mean_losses.update(
                    {name: tensor.item() / len(batches) for name, tensor in losses.items()}
                )
        tensors = optimizer.get_state() | add_prefix(_REPLAY_PREFIX, replay)
        state = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
        return member_index, replace(member, arrays=state), dict(mean_losses)

    def _build_experience(self, arrays: Arrays, network: Network) -> Experience:
        tensors = {name: torch.from_numpy(array).to(self.device) for name, array in arrays.items()}
        if self.settings.is_imitating:  # imitation does not need the bootstrap step
            tensors |= {name: tensor[:-1] for name, tensor in tensors.items() if name != "state"}
            if not network.state_size:
                tensors = {name: tensor.flatten(0, 1)[None] for name, tensor in tensors.items()}
                tensors["state"] = tensors["log_probabilities"][..., None][..., :0]
        return Experience(**tensors)

    def _compute_losses(
        self,
        network: Network,
        member: Member,
        batch: Experience,
        replay: Tensors,
        rng: torch.Generator,
    ) -> dict[str, Tensor]:
        """Return the unweighted losses, each keyed by its weight's hyperparameter if it has one."""
        outputs = network(batch.create_inputs(network.noise_size, rng), batch.state[0])
        rewards = _compute_internal_rewards(member, batch)
        auxiliary_losses = network.compute_auxiliary_losses(outputs, batch, rewards, replay, rng)
        if not self.settings.is_imitating:
            return self._compute_vtrace_losses(outputs, batch, rewards[:-1]) | auxiliary_losses
        expert_log_probabilities = outputs.logits.log_softmax(dim=-1).masked_fill(
            ~batch.expert_actions, -np.inf
        )
        return {"imitation": -expert_log_probabilities.logsumexp(dim=-1).mean()} | auxiliary_losses

    def _compute_vtrace_losses(
        self, outputs: Outputs, batch: Experience, rewards: Tensor
    ) -> dict[str, Tensor]:
        """Return IMPALA's policy gradient, value and negative entropy losses."""
        log_probabilities, values = outputs.logits[:-1].log_softmax(dim=-1), outputs.values
        action_log_probabilities = log_probabilities.gather(-1, batch.actions[:-1, :, None])[..., 0]
        discount = self.settings.discount
        rewards = rewards + discount * batch.bootstrap_values[:-1]
        discounts = discount * ~batch.is_first[1:]
        targets, advantages = compute_vtrace(
            action_log_probabilities - batch.log_probabilities[:-1],
            rewards,
            discounts,
            values,
            self.settings.trace_decay,
        )
        if self.settings.is_normalizing_advantages:
            advantages = (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-6)
        return {
            "policy": -(action_log_probabilities * advantages).mean(),
            "value_weight": (values[:-1] - targets).square().mean() / 2,
            "entropy_weight": (log_probabilities.exp() * log_probabilities).sum(dim=-1).mean(),
        }


def _compute_internal_rewards(member: Member, experience: Experience) -> Tensor:
    return experience.events @ experience.events.new_tensor(member.event_weights)
