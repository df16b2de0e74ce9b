"""Elo ratings for teams of any size, and rating-based matchmaking."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

_WIN_PROBABILITY_STD = 1 / 6


def compute_win_probability(rating_difference: np.ndarray | float) -> np.ndarray:
    """Return the Elo win probability of the side that is rated `rating_difference` higher."""
    return expit(np.log(10) * rating_difference / 400)


def update_ratings(
    ratings: np.ndarray, players: Sequence[int], score: float, k_factor: float
) -> None:
    """Update `ratings` in place from one match. A team's rating is the sum of its players'.

    The first half of `players` is the first team. Its `score` is positive for a win, negative for a
    loss, and 0 for a draw, which counts as half a win.
    """
    first_team, second_team = players[: len(players) // 2], players[len(players) // 2 :]
    rating_difference = sum(ratings[player] for player in first_team) - sum(
        ratings[player] for player in second_team
    )
    rating_change = k_factor * (
        (np.sign(score) + 1) / 2 - compute_win_probability(rating_difference)
    )
    np.add.at(ratings, first_team, rating_change)
    np.subtract.at(ratings, second_team, rating_change)


def sample_players(ratings: np.ndarray, player_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `player_count` member indices for one match, in random order.

    One member is sampled uniformly. The others are weighted by a Gaussian of their win probability
    against it, centered on 0.5. Members repeat only after all have been selected.
    """
    anchor_index = rng.integers(len(ratings))
    log_weights = (
        -(
            (
                (compute_win_probability(ratings[anchor_index] - ratings) - 0.5)
                / _WIN_PROBABILITY_STD
            )
            ** 2
        )
        / 2
    )
    log_weights[anchor_index] = np.inf
    # The Gumbel top-k trick samples without replacement.
    order = np.argsort(-log_weights - rng.gumbel(size=len(ratings)))
    return rng.permutation(np.resize(order, player_count))
