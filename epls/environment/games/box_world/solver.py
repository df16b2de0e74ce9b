"""An exact BoxWorld solver that uses only the simulator's transition function."""

import numpy as np

from epls.environment.games.box_world.puzzles import OUTCOME
from epls.environment.multi_agent import MultiAgentSimulator


def solve_puzzle(simulator: MultiAgentSimulator, state: np.ndarray) -> list[int] | None:
    """Return a shortest action sequence to the Gem (breadth-first search), or None."""
    paths: dict[bytes, list[int]] = {state.tobytes(): []}
    frontier = [state]
    while frontier:
        parents = np.repeat(frontier, simulator.action_count, axis=0)
        children, actions = parents.copy(), np.arange(len(parents)) % simulator.action_count
        simulator.step_players(children, actions[:, None])
        frontier = []
        for parent, action, child in zip(parents, actions.tolist(), children, strict=True):
            if child[OUTCOME] >= 0 and child.tobytes() not in paths:
                path = paths[child.tobytes()] = [*paths[parent.tobytes()], action]
                if child[OUTCOME]:
                    return path
                frontier.append(child)
    return None
