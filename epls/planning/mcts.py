"""Monte Carlo tree search (UCT; Kocsis and Szepesvari 2006) with progressive widening.

Leaves are evaluated in batches. The tree is open-loop: a node is an action sequence, not a state.
It therefore stays valid when transitions are sampled, and when a real observation corrects the root
state of a reused subtree.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from epls.planning.planner import Planner, PlanningModel, PlanResult
from epls.planning.registry import register_planner
from epls.planning.search_settings import SearchSettings
from epls.utility.config.settings import Count, Hashed, NonNegative, UnitInterval
from epls.utility.numerics.seeds import BatchedRng


class MctsSettings(SearchSettings):
    width_key = "max_rollouts"
    depth_key = "batches"

    max_rollouts: Hashed[Count] = 160
    """Number of leaves evaluated per decision."""
    batches: Hashed[Count] = 5
    """Number of batched model calls into which the `max_rollouts` leaves are split."""
    rollout_length: Hashed[Count] = 3
    """Length of a rollout, in decisions: the path through the tree plus the playout."""
    temperature: Hashed[NonNegative] = 0.2
    """The UCT exploration constant, for returns normalised to [0, 1]."""
    widening: Hashed[UnitInterval] = 0.5
    """Exponent of progressive widening: a node visited n times is expanded only while it has fewer
    than n to this power children."""
    is_discrete_delta: Hashed[bool] = True
    """Correlate playout actions: a continuous action moves at most one grid step from the previous
    one, and a discrete action is resampled with probability 0.5. If false, sample each action
    independently."""
    is_tree_reuse: Hashed[bool] = True
    """Re-evaluate the best branches of the selected child first at the next decision."""

    @property
    def plans_per_decision(self) -> int:
        return self.max_rollouts

    @property
    def steps_per_plan(self) -> int:
        return self.rollout_length

    @property
    def plans_per_batch(self) -> int:
        return -(-self.max_rollouts // self.batches)


class Node:
    """The action that leads to a node, and statistics of the rollouts through it."""

    __slots__ = ("action", "children", "max_return", "return_count", "return_sum", "visit_count")

    def __init__(self, action: np.ndarray) -> None:
        self.action = action
        self.children: dict[bytes, Node] = {}
        self.visit_count = 0  # includes pending rollouts, which diversifies a batch
        self.return_count, self.return_sum, self.max_return = 0, 0.0, -math.inf

    def get_or_add_child(self, action: np.ndarray) -> Node:
        return self.children.setdefault(action.tobytes(), Node(action))


class Rollout(NamedTuple):
    """An evaluated plan, shaped (rollout_length, action), and its return."""

    value: float
    depth: int
    """Number of leading actions of `plan` that are nodes of the tree."""
    plan: np.ndarray


class _Branch(NamedTuple):
    """A plan prefix to evaluate first. Its first `depth` actions are inserted into the tree."""

    actions: np.ndarray
    depth: int


class Tree:
    """The search tree of one episode at one decision."""

    def __init__(self, settings: MctsSettings) -> None:
        self.settings = settings
        self.root = Node(np.empty(0))
        self.rollouts: list[Rollout] = []
        self.min_return = math.inf

    def insert_path(self, actions: np.ndarray) -> list[Node]:
        """Visit the path of `actions`, adding missing nodes, and return it with the root first."""
        path = [self.root]
        for action in actions:
            path.append(path[-1].get_or_add_child(action))
        for node in path:
            node.visit_count += 1
        return path

    def select_and_expand(self, new_action: np.ndarray) -> list[Node]:
        """Descend by UCT to the first expandable node, add `new_action`, and return the path."""
        node, path, key = self.root, [self.root], new_action.tobytes()
        while len(path) <= self.settings.rollout_length:
            node.visit_count += 1
            can_expand = len(node.children) < node.visit_count**self.settings.widening
            if can_expand and key not in node.children:
                path.append(node.get_or_add_child(new_action))
                break
            node = self._select_child(node)
            path.append(node)
        path[-1].visit_count += 1
        return path

    def _select_child(self, parent: Node) -> Node:
        """Return the child with the highest sum of maximum return and exploration bonus."""
        return_range = self.root.max_return - self.min_return if self.rollouts else 0.0
        exploration_scale = (
            self.settings.temperature
            * (return_range or 1.0)
            * math.sqrt(math.log(parent.visit_count))
        )
        default_value = (
            parent.return_sum / parent.return_count
            if parent.return_count
            else self.min_return
            if return_range
            else 0.0
        )
        return max(
            parent.children.values(),
            key=lambda child: (
                (child.max_return if child.return_count else default_value)
                + exploration_scale / math.sqrt(child.visit_count)
            ),
        )

    def backpropagate(self, path: list[Node], plan: np.ndarray, value: float) -> None:
        """Record the return `value` of `plan` in every node of `path`."""
        for node in path:
            node.return_count += 1
            node.return_sum += value
            node.max_return = max(node.max_return, value)
        self.min_return = min(self.min_return, value)
        self.rollouts.append(Rollout(value, len(path) - 1, plan))

    def get_best_child_rollouts(self) -> list[Rollout]:
        """Return the rollouts that share the best rollout's first action, by descending return."""
        sorted_rollouts = sorted(self.rollouts, key=lambda rollout: -rollout.value)
        best_action_key = sorted_rollouts[0].plan[0].tobytes()
        return [
            rollout for rollout in sorted_rollouts if rollout.plan[0].tobytes() == best_action_key
        ]


@register_planner("MCTS", MctsSettings, block="monte_carlo_tree_search")
class Mcts(Planner[MctsSettings]):
    """Searches one tree per episode. Its planner state is the list of branches to reuse."""

    is_exportable = False

    def plan(
        self, model: PlanningModel, planner_states: list[Any], batched_rng: BatchedRng
    ) -> PlanResult:
        settings = self.settings
        trees = [Tree(settings) for _ in planner_states]
        max_proposals = settings.max_rollouts // settings.batches // 4
        proposed_plans = self.space.project(
            model.propose_plans(settings.rollout_length, max_proposals)
        )
        initial_branches = [
            [_Branch(plan, 1) for plan in plans] + (branches or [])
            for plans, branches in zip(proposed_plans, planner_states, strict=True)
        ]
        for leaf_indices in np.array_split(range(settings.max_rollouts), settings.batches):
            if len(leaf_indices):
                self._run_simulations(
                    trees, initial_branches, len(leaf_indices), model, batched_rng
                )
                initial_branches = [[] for _ in trees]
        best_rollouts = [tree.get_best_child_rollouts() for tree in trees]
        best_plans = np.array([rollouts[0].plan for rollouts in best_rollouts])
        if not settings.is_tree_reuse or settings.rollout_length == 1:
            return best_plans, planner_states
        return best_plans, [
            [_Branch(rollout.plan[1:], max(rollout.depth - 1, 1)) for rollout in rollouts]
            for rollouts in best_rollouts
        ]

    def _run_simulations(
        self,
        trees: list[Tree],
        initial_branches: list[list[_Branch]],
        leaf_count: int,
        model: PlanningModel,
        batched_rng: BatchedRng,
    ) -> None:
        """Evaluate `leaf_count` leaves per tree, up to half of them from `initial_branches`."""
        new_actions = self.space.sample(batched_rng, leaf_count)
        all_paths, all_prefixes = [], []
        for tree, branches, actions in zip(trees, initial_branches, new_actions, strict=True):
            reused_branches = branches[: leaf_count // 2]
            paths = [tree.insert_path(branch.actions[: branch.depth]) for branch in reused_branches]
            paths += [tree.select_and_expand(action) for action in actions[len(paths) :]]
            prefixes = [branch.actions for branch in reused_branches]
            prefixes += [
                np.array([node.action for node in path[1:]]) for path in paths[len(prefixes) :]
            ]
            all_paths.append(paths)
            all_prefixes.append(prefixes)
        plans = self._append_playouts(all_prefixes, batched_rng)
        for tree, *batch in zip(
            trees, all_paths, plans, model.returns(plans).tolist(), strict=True
        ):
            for path, plan, value in zip(*batch, strict=True):
                tree.backpropagate(path, plan, value)

    def _append_playouts(
        self, all_prefixes: list[list[np.ndarray]], batched_rng: BatchedRng
    ) -> np.ndarray:
        """Extend each prefix with random actions to (episodes, leaves, rollout_length, action)."""
        length = self.settings.rollout_length
        if self.settings.is_discrete_delta:
            last_actions = np.array(
                [[prefix[-1] for prefix in prefixes] for prefixes in all_prefixes]
            )
            plans = self.space.sample_playouts(last_actions, length, batched_rng)
        else:
            plans = self.space.sample(batched_rng, len(all_prefixes[0]), length)
        for prefixes, playouts in zip(all_prefixes, plans, strict=True):
            for prefix, plan in zip(prefixes, playouts, strict=True):
                plan[len(prefix) :] = plan[: length - len(prefix)]
                plan[: len(prefix)] = prefix
        return plans
