"""The model-predictive control agent, which plans in a world model at every decision."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from epls.environment.agent import Agent, DecisionInfo
from epls.environment.components import GameComponents
from epls.mdrnn.network import State
from epls.planning.plan_evaluator import PlanEvaluator
from epls.planning.planner import Planner
from epls.utility.nn.devices import use_one_thread
from epls.utility.numerics.seeds import BatchedRng, create_rng
from epls.utility.spaces.observations import MASK_KEY, SPENT_COST_KEY, Observation
from epls.world_model.constraints import Constraints
from epls.world_model.inference import History, InferenceModel, Sampling
from epls.world_model.objective import Objective
from epls.world_model.support import SupportPenalty
from epls.world_model.task_objective import TaskObjective


@dataclass
class AgentState:
    """One episode's RNG, latent history, planner state and latest diagnostics."""

    rng: np.random.Generator
    history: History = field(default_factory=History)
    planner_state: Any = None
    decision_info: DecisionInfo | None = None
    decision_count: int = 0


class Decision(NamedTuple):
    """The result of one search for a batch of episodes."""

    plans: np.ndarray
    planner_states: list[Any]
    is_feasible: np.ndarray | None
    evaluations: list[tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class PlanningAgent(Agent[AgentState]):
    """Encodes the observations, runs the planner and executes each best plan's first action."""

    model: InferenceModel
    game: GameComponents
    """The game that the agent was built for. Planning does not read it."""
    planner: Planner[Any]
    objective: Objective
    max_proposals: int
    """Maximum number of plans that the planner may request from the model's policy."""
    temperature: float | None
    """Sampling temperature of imagined rollouts. With None, they follow the mixture's mean."""
    seed: int
    support_penalty: SupportPenalty | None = None

    def begin(self, episode_seed: int) -> AgentState:
        return AgentState(create_rng(self.seed, "planner", episode_seed))

    def act(
        self,
        agent_states: Sequence[AgentState],
        observations: Observation,
        previous_actions: np.ndarray,
    ) -> np.ndarray:
        batched_rng = BatchedRng([state.rng for state in agent_states])
        with use_one_thread(), torch.inference_mode():
            histories = [state.history for state in agent_states]
            start_state = self.model.observe(
                histories, self.model.encode(observations), previous_actions
            )
            decision = self.search_plans(
                start_state,
                [state.planner_state for state in agent_states],
                batched_rng,
                observations.get(MASK_KEY),
                self._compute_allowances(agent_states, observations),
            )
        for index, state in enumerate(agent_states):
            state.planner_state = decision.planner_states[index]
            state.decision_count += 1
            state.decision_info = DecisionInfo(
                decision.plans[index],
                [(plans[index], returns[index]) for plans, returns in decision.evaluations],
                is_feasible=None if (flags := decision.is_feasible) is None else bool(flags[index]),
            )
        return decision.plans[:, 0]

    @property
    def constraints(self) -> Constraints | None:
        return self.objective.constraints if isinstance(self.objective, TaskObjective) else None

    def search_plans(
        self,
        start_state: State,
        planner_states: list[Any],
        batched_rng: BatchedRng,
        masks: np.ndarray | None,
        allowances: Tensor | None = None,
    ) -> Decision:
        """Run the planner from each row of `start_state`. An exported graph traces this too."""
        evaluator = PlanEvaluator(
            self.model,
            start_state,
            self.objective,
            self.max_proposals,
            batched_rng,
            Sampling(self.temperature, batched_rng) if self.temperature else None,
            self.planner.space,
            masks,
            allowances=allowances,
            support_penalty=self.support_penalty,
        )
        plans, planner_states = self.planner.plan(evaluator, planner_states, batched_rng)
        plans, is_feasible = evaluator.apply_masks(plans[:, None])[:, 0], None
        if self.constraints:
            plans, is_feasible = evaluator.select_feasible(plans)
        return Decision(plans, planner_states, is_feasible, evaluator.evaluations)

    def _compute_allowances(
        self, agent_states: Sequence[AgentState], observations: Observation
    ) -> Tensor | None:
        if not self.constraints or self.constraints.task.cost_budget is None:
            return None
        counts = [state.decision_count for state in agent_states]
        values = np.array([observations[SPENT_COST_KEY], counts], np.float32)
        return self.constraints.compute_allowances(*self.model.to_tensor(values))

    def get_decision_info(self, agent_state: AgentState) -> DecisionInfo | None:
        return agent_state.decision_info
