"""The actor: runs a vectorized environment for one round and returns each member's experience."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from epls.environment.multi_agent import MultiAgentSimulator, sample_allowed_actions
from epls.policies.vtrace.member import Member, NetworkFactory
from epls.policies.vtrace.network import Experience, Inputs, Network, Outputs
from epls.policies.vtrace.settings import LearningSettings
from epls.utility.nn.devices import use_one_thread
from epls.utility.nn.sampling import sample_categorical
from epls.utility.numerics.seeds import create_rng

VectorEnvState = dict[str, np.ndarray]
"""The state of an actor's episodes in progress. The first axis of each array is the environment.

Checkpoints store the keys: "seats" is each player's member index, "memory" its recurrent state, and
"is_due" marks environments that ended an episode during the current unroll.
"""
Arrays = dict[str, np.ndarray]
Matchmaker = Callable[[np.random.Generator], np.ndarray]
"""Samples the member index of each player of a match."""


class RolloutBatch(NamedTuple):
    """The result of one actor's round."""

    actor_index: int
    env_state: VectorEnvState
    experience: dict[int, Arrays]
    """The fields of `Experience` as arrays, keyed by member index."""
    results: list[tuple[list[int], float]]
    """For each finished episode, its players' member indices and the first team's lead."""


@dataclass(frozen=True)
class Actor:
    """A picklable job that collects `unrolls_per_round` unrolls with the members' weights."""

    simulator: MultiAgentSimulator
    network_factory: NetworkFactory
    members: Sequence[Member]
    matchmaker: Matchmaker
    settings: LearningSettings
    time_limit: int
    seed_keys: tuple[int, ...]
    """The keys from which this round's random streams are derived."""

    def __call__(self, job: tuple[int, VectorEnvState]) -> RolloutBatch:
        actor_index, env_state = job
        with use_one_thread(), torch.inference_mode():
            networks = [member.build_network(self.network_factory) for member in self.members]
            game_arguments = self.settings.actor_game_arguments or [{}]
            actor = replace(
                self,
                simulator=self.simulator.apply_options(
                    game_arguments[actor_index % len(game_arguments)]
                ),
            )
            collector = RolloutCollector(
                actor, networks, env_state, create_rng(*self.seed_keys, "actor", actor_index)
            )
            sequences = defaultdict(list)
            for _ in range(self.settings.unrolls_per_round):
                for member, arrays in collector.collect_unroll().items():
                    sequences[member].append(arrays)
        experience = {
            member: concatenate_sequences(unrolls) for member, unrolls in sequences.items()
        }
        return RolloutBatch(actor_index, collector.env_state, experience, collector.results)


def concatenate_sequences(parts: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([part[name] for part in parts], axis=1) for name in parts[0]}


class RolloutCollector:
    """Steps one actor's environments and records sequences of experience."""

    def __init__(
        self,
        actor: Actor,
        networks: list[Network],
        env_state: VectorEnvState,
        rng: np.random.Generator,
    ) -> None:
        self.actor, self.simulator, self.settings = actor, actor.simulator, actor.settings
        self.networks, self.rng = networks, rng
        self.results: list[tuple[list[int], float]] = []
        self.env_state = {
            name: array.copy() for name, array in env_state.items()
        } or self._create_env_state()
        self.env_state.setdefault("rewards", np.zeros(self.env_state["seats"].shape, np.float32))

    def _create_env_state(self) -> VectorEnvState:
        env_count, player_count = self.settings.envs_per_actor, self.simulator.player_count
        return {
            "states": np.array(
                [self.simulator.sample_initial_state(self.rng) for _ in range(env_count)]
            ),
            "seats": np.array([self.actor.matchmaker(self.rng) for _ in range(env_count)]),
            "memory": np.zeros((env_count, player_count, self.networks[0].state_size), np.float32),
            "previous_actions": np.zeros((env_count, player_count), np.int64),
            "frames": np.zeros(env_count, np.int64),
            "scores": np.zeros(env_count, np.float32),
            "is_due": np.zeros(env_count, bool),
        }

    def _reset_envs(self, env_indices: np.ndarray) -> None:
        self.simulator.release_states(self.env_state["states"][env_indices])
        for env_index in env_indices:
            self.env_state["states"][env_index] = self.simulator.sample_initial_state(self.rng)
        self.env_state["frames"][env_indices] = self.env_state["scores"][env_indices] = 0

    def _reassign_players(self) -> None:
        """Restart episodes and sample new players where needed, before an unroll.

        Players change only between unrolls, so that each sequence belongs to one member.
        """
        env_state = self.env_state
        if self.settings.is_imitating:  # no network has run, so recurrent states are stale
            self._reset_envs(np.flatnonzero(env_state["frames"] * self.networks[0].state_size))
        elif len(self.networks) > 1:
            self._reset_envs(finished_indices := np.flatnonzero(env_state["is_due"]))
            for env_index in finished_indices:
                env_state["seats"][env_index] = self.actor.matchmaker(self.rng)
        env_state["is_due"][:] = False

    def collect_unroll(self) -> dict[int, Arrays]:
        """Run one unroll and return the fields of `Experience`, keyed by member index."""
        self._reassign_players()
        member_indices, initial_state = (
            self.env_state["seats"].ravel(),
            self.env_state["memory"].copy(),
        )
        player_indices = {
            int(member): np.flatnonzero(member_indices == member)
            for member in np.unique(member_indices)
        }
        steps = [self._step(player_indices) for _ in range(self.settings.unroll)]
        steps.append(steps[-1] | self._get_inputs())
        stacked = {name: np.array([step[name] for step in steps]) for name in steps[0]}
        stacked["state"] = initial_state.reshape(1, len(member_indices), initial_state.shape[-1])
        return {
            member: {name: stacked[name][:, indices] for name in Experience._fields}
            for member, indices in player_indices.items()
        }

    def _get_inputs(self) -> Arrays:
        """Return the network inputs. As in `_step`, the first axis is environments * players."""
        env_state = self.env_state
        return {
            "views": _flatten_players(self.simulator.observe_players(env_state["states"])),
            "previous_actions": env_state["previous_actions"].flatten(),
            "previous_rewards": env_state["rewards"].flatten(),
            "is_first": (env_state["frames"] == 0).repeat(self.simulator.player_count),
        }

    def _step(self, player_indices: dict[int, np.ndarray]) -> Arrays:
        env_state, step = self.env_state, self._get_inputs()
        empty = np.zeros((len(step["views"]), 0), np.int8)
        labels = (
            self.simulator.get_auxiliary_labels(env_state["states"])
            if self.settings.hint_weight
            else None
        )
        step |= {
            "expert_actions": empty,
            "auxiliary_labels": empty if labels is None else _flatten_players(labels),
        }
        step |= (
            self._sample_expert_actions()
            if self.settings.is_imitating
            else self._sample_policy_actions(step, player_indices)
        )
        env_state["previous_actions"][:] = step["actions"].reshape(env_state["seats"].shape)
        events, is_ended = self.simulator.step_players(
            env_state["states"], env_state["previous_actions"]
        )
        env_state["rewards"][:] = events @ self.simulator.points
        env_state["scores"] += self.simulator.compute_margins(events)
        env_state["frames"] += 1
        is_truncated = self.simulator.find_truncations(env_state["states"])
        is_truncated = ~is_ended & (is_truncated | (env_state["frames"] >= self.actor.time_limit))
        done_indices = np.flatnonzero(is_ended | is_truncated)
        self.results += zip(
            env_state["seats"][done_indices].tolist(),
            env_state["scores"][done_indices].tolist(),
            strict=True,
        )
        env_state["is_due"][done_indices] = True
        bootstrap_values = self._estimate_final_values(is_truncated, player_indices)
        self._reset_envs(done_indices)
        return step | {"events": _flatten_players(events), "bootstrap_values": bootstrap_values}

    def _estimate_final_values(
        self, is_truncated: np.ndarray, player_indices: dict[int, np.ndarray]
    ) -> np.ndarray:
        """Return each player's value of its final observation if truncated, otherwise 0."""
        is_needed = is_truncated.repeat(self.simulator.player_count)
        values = np.zeros(len(is_needed), np.float32)
        if is_needed.any() and not self.settings.is_imitating:
            noise = np.zeros((len(values), self.networks[0].noise_size), np.float32)
            truncated_indices = {
                member: indices[is_needed[indices]] for member, indices in player_indices.items()
            }
            for indices, outputs in self._run_networks(
                self._get_inputs(), noise, truncated_indices
            ):
                values[indices] = outputs.values[0].numpy()
        return values

    def _run_networks(
        self, step_inputs: Arrays, noise: np.ndarray, player_indices: dict[int, np.ndarray]
    ) -> Iterator[tuple[np.ndarray, Outputs]]:
        """Yield each member's player indices and its network's outputs for one step."""
        arrays = (
            step_inputs["views"],
            step_inputs["previous_actions"],
            step_inputs["is_first"],
            noise,
            step_inputs["previous_rewards"],
        )
        recurrent_states = _flatten_players(self.env_state["memory"])
        for member, indices in player_indices.items():
            if len(indices):
                inputs = Inputs(*(torch.from_numpy(array[indices][None]) for array in arrays))
                yield (
                    indices,
                    self.networks[member](inputs, torch.from_numpy(recurrent_states[indices])),
                )

    def _sample_expert_actions(self) -> Arrays:
        """Sample an expert action per player, or any action with probability `teacher_noise`."""
        expert_actions = self.simulator.get_expert_actions(self.env_state["states"])
        is_random = self.rng.random((*expert_actions.shape[:2], 1)) < self.settings.teacher_noise
        actions = sample_allowed_actions(
            self.env_state["states"], expert_actions | is_random
        ).ravel()
        return {
            "expert_actions": _flatten_players(expert_actions),
            "actions": actions,
            "log_probabilities": 0 * actions,
        }

    def _sample_policy_actions(
        self, step_inputs: Arrays, player_indices: dict[int, np.ndarray]
    ) -> Arrays:
        """Sample each player's action from its network, and advance the recurrent states."""
        batch_size, recurrent_states = (
            len(step_inputs["views"]),
            _flatten_players(self.env_state["memory"]),
        )
        noise = self.rng.standard_normal((batch_size, self.networks[0].noise_size), np.float32)
        logits = torch.empty(batch_size, self.simulator.action_count)
        for indices, outputs in self._run_networks(step_inputs, noise, player_indices):
            logits[indices], recurrent_states[indices] = outputs.logits[0], outputs.state.numpy()
        actions = sample_categorical(
            logits, torch.from_numpy(self.rng.random(logits.shape, np.float32))
        )
        log_probabilities = logits.log_softmax(dim=1).gather(1, actions[:, None])[:, 0]
        return {"actions": actions.numpy(), "log_probabilities": log_probabilities.numpy()}


def _flatten_players(array: np.ndarray) -> Any:
    return array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])
