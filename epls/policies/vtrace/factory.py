"""Prepares actor-learner training for any recurrent or feed-forward network."""

from epls.environment.episode_runner import RolloutSettings
from epls.environment.independence_check import are_instances_independent
from epls.environment.multi_agent import MultiAgentSimulator
from epls.environment.stock_simulator import StockSimulator
from epls.policies.context import TrainingContext
from epls.policies.training import PolicyTraining
from epls.policies.vtrace.agent import NetworkPolicy
from epls.policies.vtrace.history import write_history
from epls.policies.vtrace.league import League
from epls.policies.vtrace.settings import ROLLOUT_SIZE_KEYS, LearningSettings
from epls.policies.vtrace.trainer import ROUND_SUBJECT, ActorLearnerTrainer
from epls.utility.config.settings import Settings
from epls.utility.runtime.errors import InputError
from epls.utility.runtime.memory import BYTES_PER_TRAINED_WEIGHT, check_memory


def prepare_actor_learner(
    context: TrainingContext, policy: NetworkPolicy, network_settings: Settings, league: League
) -> PolicyTraining:
    """Return a training run of `league`. `network_settings` is stored with the weights."""
    learning = league.learning
    _check_learner_memory(learning, policy, league.simulator, league.member_count)
    if isinstance(league.simulator, StockSimulator):
        _prepare_stock_simulator(context, league.simulator, learning)
    scenario = context.entry.get_scenario(learning.validation_scenario)
    trainer = ActorLearnerTrainer(
        policy,
        league,
        context.settings,
        scenario,
        context.runner,
        context.device,
        context.seed,
        context.max_environment_steps,
    )
    state = trainer.create_state()
    # The schedules of the validations and the learning rate depend on the number of rounds.
    fingerprint_inputs = [trainer.round_count] if state.is_binding else []
    return PolicyTraining(
        policy.game,
        network_settings,
        context.compute_fingerprint(action_repeat=1, inputs=fingerprint_inputs),
        state,
        title="Training",
        unit="round",
        step_count=trainer.round_count,
        run_steps=lambda: trainer.train(state),
        get_best_weights=lambda: state.best,
        write_history=lambda directory: write_history(directory, state),
        check_budget=lambda: state.check_frames(
            trainer.frames_per_round + trainer.validation_frames, ROUND_SUBJECT
        ),
    )


def _prepare_stock_simulator(
    context: TrainingContext, simulator: StockSimulator, learning: LearningSettings
) -> None:
    simulator.max_live_count = learning.actor_count * learning.envs_per_actor
    is_checked = context.max_environment_steps is None  # the check takes environment steps
    if is_checked and not are_instances_independent(simulator.game, RolloutSettings(None)):
        raise InputError(
            f"policy.kind={context.settings.kind} steps several instances of {simulator.game.id} "
            "in one process, but they affect each other. Give each its own state and random "
            "generator, or use the planner or policy.kind mlp."
        )


def _check_learner_memory(
    learning: LearningSettings,
    policy: NetworkPolicy,
    simulator: MultiAgentSimulator,
    member_count: int,
) -> None:
    env_count, state_size = (
        learning.actor_count * learning.envs_per_actor,
        policy.network.state_size,
    )
    sequence_count = env_count * simulator.player_count * learning.unrolls_per_round
    view_bytes = simulator.player_observation_space.low.nbytes
    sequence_bytes = learning.unroll * view_bytes + 4 * state_size
    replay_bytes = policy.network.count_replay_views(learning.unroll) * view_bytes
    check_memory(
        {
            "the network size or policy.league.size": policy.size
            * member_count
            * BYTES_PER_TRAINED_WEIGHT,
            "policy.league.size, with policy.ftw.is_replay": member_count * replay_bytes,
            ROLLOUT_SIZE_KEYS: 2 * sequence_count * sequence_bytes,
            "policy.learning.batch_size or the recurrent state size": 16
            * learning.batch_size
            * learning.unroll
            * state_size,
        }
    )
