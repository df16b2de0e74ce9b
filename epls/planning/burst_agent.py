"""Interrupts a planner that has stalled, so that collection does not repeat one state."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from epls.environment.agent import Agent, DecisionInfo
from epls.environment.exploration import OrnsteinUhlenbeckNoise
from epls.planning.agent import AgentState, PlanningAgent
from epls.utility.nn.devices import use_one_thread
from epls.utility.numerics.seeds import BatchedRng, create_rng
from epls.utility.spaces.observations import Observation
from epls.world_model.inference import InferenceModel

_AVERAGING_RATE = 0.1
_MAX_STALLED_VARIANCE = 0.15  # relative to `BurstAgent.reference_variance`
_MIN_REFERENCE_VARIANCE = 1e-6
_MAX_BURST_LENGTH = 20
_BURST_NOISE_STD = 0.5


@dataclass
class BurstAgentState:
    """The planner's state, the latents' moving mean and variance, and the queued actions."""

    planning_state: AgentState
    rng: np.random.Generator
    latent_mean: np.ndarray | float = 0.0
    relative_variance: float = 1.0
    burst_actions: list[np.ndarray] = field(default_factory=list)


def compute_latent_variance(model: InferenceModel, observations: Observation) -> float:
    """Return the variance over a batch of `observations`, averaged over the latents."""
    with use_one_thread():
        variance = model.encode(observations).var(dim=0, correction=0).mean()
    return max(float(variance), _MIN_REFERENCE_VARIANCE)


@dataclass(frozen=True)
class BurstAgent(Agent[BurstAgentState]):
    """Holds a noisy random action for a random duration (Dabney et al. 2021), but only in a stall.

    A planner stalls at its goal, or at a false maximum of its value. A burst then starts a new
    attempt within the same episode. In a gait, which never stalls, it would only waste data.
    """

    agent: PlanningAgent
    probability: float
    """The probability that a burst starts, per stalled decision."""
    reference_variance: float
    """The mean variance of a latent over the first episodes."""
    seed: int

    def begin(self, episode_seed: int) -> BurstAgentState:
        rng = create_rng(self.seed, "burst", episode_seed)
        return BurstAgentState(self.agent.begin(episode_seed), rng)

    def act(
        self,
        agent_states: Sequence[BurstAgentState],
        observations: Observation,
        previous_actions: np.ndarray,
    ) -> np.ndarray:
        planning_states = [state.planning_state for state in agent_states]
        actions = self.agent.act(planning_states, observations, previous_actions).copy()
        for state, action in zip(agent_states, actions, strict=True):
            self._update_statistics(state)
            is_stalled = state.relative_variance < _MAX_STALLED_VARIANCE and not state.burst_actions
            if is_stalled and state.rng.random() < self.probability:
                state.burst_actions = self._sample_burst(state.rng)
            if state.burst_actions:
                action[:] = state.burst_actions.pop()
        return actions

    def get_decision_info(self, agent_state: BurstAgentState) -> DecisionInfo | None:
        return self.agent.get_decision_info(agent_state.planning_state)

    def _update_statistics(self, state: BurstAgentState) -> None:
        context = state.planning_state.history.context
        assert context is not None
        deviation = (
            context[-1, : self.agent.model.vae.latent_size].cpu().numpy() - state.latent_mean
        )
        state.latent_mean += _AVERAGING_RATE * deviation
        variance = float(np.square(deviation).mean()) / self.reference_variance
        state.relative_variance += _AVERAGING_RATE * (variance - state.relative_variance)

    def _sample_burst(self, rng: np.random.Generator) -> list[np.ndarray]:
        space = self.agent.planner.space
        (action,), noise = space.sample(BatchedRng([rng])), OrnsteinUhlenbeckNoise(rng, space.size)
        return [
            space.perturb_actions(action, _BURST_NOISE_STD * noise.sample())
            for _ in range(rng.integers(_MAX_BURST_LENGTH) + 1)
        ]
