"""Population-based training (PBT, Jaderberg et al. 2017) of FTW agents."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from epls.policies.ftw import elo
from epls.policies.ftw.settings import FtwSettings, Hyperparameter, LeagueSettings
from epls.policies.vtrace.actor import Matchmaker
from epls.policies.vtrace.league import League
from epls.policies.vtrace.member import Member, NetworkFactory
from epls.policies.vtrace.trainer_state import ActorLearnerState
from epls.utility.numerics.seeds import create_rng

# A lower bound on the magnitude that scales an internal reward's mutation, so its sign can change.
_MIN_MUTATION_SCALE = 0.2
_MAX_LEARNING_RATE = 0.05


@dataclass(frozen=True)
class Population(League):
    """A league in which low-rated members are replaced by mutated copies of other members."""

    settings: LeagueSettings
    agent_settings: FtwSettings
    has_pixel_control: bool

    @property
    def member_count(self) -> int:
        return self.settings.size

    @property
    def evolved_hyperparameters(self) -> list[Hyperparameter]:
        """The names of the hyperparameters that have a range and that the agent's modules use."""
        groups: list[tuple[list[Hyperparameter], bool]] = [
            (["learning_rate", "entropy_weight"], self.settings.size > 1),
            (
                ["kl_weight", "prior_weight", "gradient_scale", "period"],
                self.agent_settings.is_two_timescale,
            ),
            (["pixel_control_weight"], self.has_pixel_control),
            (["reward_prediction_weight"], self.agent_settings.is_reward_prediction),
        ]
        return [name for names, is_used in groups if is_used for name in names]

    def create_members(self, network_factory: NetworkFactory) -> list[Member]:
        """Return the initial members, with sampled hyperparameters and internal rewards."""
        members = [
            self.create_member(network_factory, member_index)
            for member_index in range(self.settings.size)
        ]
        for member_index, member in enumerate(members):
            rng = create_rng(self.seed, "traits", member_index)
            member.hyperparameters |= {
                name: self._sample_hyperparameter(name, rng)
                for name in self.evolved_hyperparameters
            }
            if self.agent_settings.is_internal_reward:
                prior_weights = [prior_weight for _, prior_weight in self.simulator.events.values()]
                member.event_weights = [
                    prior_weight * self._sample_hyperparameter("event_weight", rng)
                    for prior_weight in prior_weights
                ]
        return members

    def _sample_hyperparameter(self, name: Hyperparameter, rng: np.random.Generator) -> float:
        """Sample `name` log-uniformly from its range, or "period" as a uniform integer.

        A population of one member uses the median instead.
        """
        (low, high), quantile = self.settings.get_range(name), rng.random()
        quantile = quantile if self.settings.size > 1 else 0.5
        if name == "period":
            return float(int(low) + int(quantile * (int(high) - int(low) + 1)))
        return low * (high / low) ** quantile

    def create_matchmaker(self, members: Sequence[Member]) -> Matchmaker:
        if self.simulator.team_count == 1 and len(members) > 1:
            return partial(_sample_team, len(members), self.simulator.player_count)
        return partial(
            elo.sample_players,
            np.array([member.rating for member in members]),
            self.simulator.player_count,
        )

    def update_ratings(
        self, members: Sequence[Member], results: Sequence[tuple[list[int], float]]
    ) -> None:
        ratings = np.array([member.rating for member in members])
        for players, score in results if len(members) > 1 else ():
            if self.simulator.team_count > 1:
                elo.update_ratings(ratings, players, score, self.settings.elo_step)
            else:
                self._compare_scores(ratings, members, players[0], score)
        for member, rating in zip(members, ratings.tolist(), strict=True):
            member.rating = rating

    def _compare_scores(
        self, ratings: np.ndarray, members: Sequence[Member], member_index: int, score: float
    ) -> None:
        """Without opponents, an episode is a match against each other member's latest return."""
        k_factor = self.settings.elo_step / (len(members) - 1)
        for index, member in enumerate(members):
            if index != member_index and member.latest_score is not None:
                lead = score - member.latest_score
                elo.update_ratings(ratings, [member_index, index], lead, k_factor)
        members[member_index].latest_score = score

    def evolve(self, trainer_state: ActorLearnerState, frames: int) -> None:
        """Run PBT's exploit and explore step, after `frames` more frames of training.

        Each member is compared with a random member. It is replaced by a mutated copy of that
        member if its win probability is below `copy_below` and `wait_frames` have passed.
        """
        members, rng = (
            trainer_state.members,
            create_rng(self.seed, "evolution", trainer_state.rounds),
        )
        rated_player_count = self.simulator.team_size if self.simulator.team_count > 1 else 1
        for member_index, member in enumerate(members if self.settings.is_evolving else []):
            member.frames_since_change += frames
            parent_index = int(rng.integers(len(members)))
            # The rating difference between two teams that each consist of one member's copies.
            rating_difference = rated_player_count * (member.rating - members[parent_index].rating)
            is_outperformed = (
                parent_index != member_index
                and elo.compute_win_probability(rating_difference) < self.settings.copy_below
            )
            if is_outperformed and member.frames_since_change >= self.settings.wait_frames:
                members[member_index] = self.create_offspring(members[parent_index], rng)
                trainer_state.lineage.append(
                    {"frames": trainer_state.frames, "member": member_index, "parent": parent_index}
                )

    def create_offspring(self, parent: Member, rng: np.random.Generator) -> Member:
        """Return a copy of `parent` with mutated hyperparameters and internal rewards."""
        child, mutation_probability = copy.deepcopy(parent), self.settings.mutation_chance
        child.frames_since_change = 0

        def sample_perturbation() -> float:
            return (
                self.settings.mutation_size
                * rng.uniform(-1, 1)
                * (rng.random() < mutation_probability)
            )

        for name in self.evolved_hyperparameters:
            if name != "period":
                child.hyperparameters[name] *= (
                    1 + abs(perturbation := sample_perturbation())
                ) ** np.sign(perturbation).item()
            elif rng.random() < mutation_probability:
                child.hyperparameters[name] = self._sample_hyperparameter(name, rng)
        child.hyperparameters["learning_rate"] = min(
            child.hyperparameters["learning_rate"], _MAX_LEARNING_RATE
        )
        if self.agent_settings.is_internal_reward:
            weights = child.event_weights
            child.event_weights = [
                weight + sample_perturbation() * max(abs(weight), _MIN_MUTATION_SCALE)
                for weight in weights
            ]
        return child


def _sample_team(member_count: int, player_count: int, rng: np.random.Generator) -> np.ndarray:
    """One member controls the whole team, so that the return is its own."""
    return np.full(player_count, rng.integers(member_count))
