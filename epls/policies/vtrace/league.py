"""The set of learning agents, and the matchmaking between them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from epls.environment.multi_agent import MultiAgentSimulator
from epls.policies.vtrace.actor import Matchmaker
from epls.policies.vtrace.member import Member, NetworkFactory, create_network
from epls.policies.vtrace.settings import LearningSettings
from epls.policies.vtrace.trainer_state import ActorLearnerState
from epls.utility.numerics.seeds import create_rng
from epls.utility.storage.tensor_files import add_prefix

_HYPERPARAMETER_NAMES = {"learning_rate", "entropy_weight", "value_weight", "hint_weight"}


@dataclass(frozen=True)
class League:
    """A single member that controls every player (self-play). `Population` extends it to PBT."""

    simulator: MultiAgentSimulator
    learning: LearningSettings
    seed: int

    @property
    def member_count(self) -> int:
        return 1

    def create_members(self, network_factory: NetworkFactory) -> list[Member]:
        return [self.create_member(network_factory, 0)]

    def create_member(self, network_factory: NetworkFactory, member_index: int) -> Member:
        """Return a member with new random weights, and the game's points as its event weights."""
        network = create_network(
            network_factory, int(create_rng(self.seed, "founder", member_index).integers(2**31))
        )
        arrays = {
            name: tensor.numpy()
            for name, tensor in add_prefix("network", network.state_dict()).items()
        }
        return Member(
            arrays,
            self.learning.model_dump(include=_HYPERPARAMETER_NAMES),
            self.simulator.points.tolist(),
        )

    def create_matchmaker(self, members: Sequence[Member]) -> Matchmaker:
        return partial(_assign_single_member, self.simulator.player_count)

    def update_ratings(
        self, members: Sequence[Member], results: Sequence[tuple[list[int], float]]
    ) -> None:
        """Update ratings from each finished match's member indices and first team's score."""

    def evolve(self, trainer_state: ActorLearnerState, frames: int) -> None:
        """Update the members after `frames` more frames of training. Does nothing by default."""


def _assign_single_member(player_count: int, rng: np.random.Generator) -> np.ndarray:
    return np.zeros(player_count, np.int64)
