"""Builds an AttentionAgent, and prepares its warm start and its evolution."""

from dataclasses import replace

import numpy as np

from epls.environment.components import GameComponents
from epls.environment.episode_runner import RolloutSettings
from epls.policies.attention.agent import AttentionPolicy
from epls.policies.attention.dagger import Teacher
from epls.policies.attention.settings import (
    TEACHER_SETTINGS_KEY,
    AttentionSettings,
    WarmStartSettings,
)
from epls.policies.attention.task import AttentionTask, initialize_weights
from epls.policies.attention.warm_start import WarmStart
from epls.policies.attention.warm_start_state import load_result, save_result
from epls.policies.context import TrainingContext
from epls.policies.evolution.factory import prepare_evolution
from epls.policies.evolution.memory import check_population_memory
from epls.policies.step_budget import StepBudget
from epls.policies.training import PolicyTraining


def build_policy(game: GameComponents, basis: AttentionSettings, seed: int) -> AttentionPolicy:
    return AttentionPolicy(game, basis)


def prepare_training(context: TrainingContext) -> PolicyTraining:
    settings = context.settings.get_block(AttentionSettings)
    warm_start = context.settings.get_block(WarmStartSettings)
    policy = context.build_policy(settings, context.action_repeat)
    task = AttentionTask(
        policy,
        context.entry.get_scenario(None),
        context.settings,
        context.runner,
        context.seed,
        initialize_weights(policy.network, context.seed),
        is_warm_started=bool(warm_start.teacher),
    )
    prior_frames, fingerprint_inputs = 0, []
    if warm_start.teacher:
        check_population_memory(context.settings, policy.size)  # fail before the slow warm start
        teacher_context = context.override_agent(warm_start.teacher_settings, TEACHER_SETTINGS_KEY)
        task.initial_weights, prior_frames, start_fingerprint = _load_warm_start(
            teacher_context, task, warm_start
        )
        fingerprint_inputs = [start_fingerprint]
    return prepare_evolution(
        task,
        settings,
        context.compute_fingerprint(context.action_repeat, fingerprint_inputs),
        prior_frames,
    )


def _load_warm_start(
    context: TrainingContext, task: AttentionTask, settings: WarmStartSettings
) -> tuple[np.ndarray, int, str]:
    """Return the warm start's weights, frame count and fingerprint, cached in a checkpoint."""
    model = context.load_world_model(settings.teacher)
    fingerprint = context.compute_teacher_fingerprint(model, ["attention", "warm_start"])
    path = context.checkpoint_directory / f"start_{fingerprint}.safetensors"
    partial_path = path.with_stem(f"{path.stem}_partial")
    usage_path = path.with_suffix(".frames")
    if (result := load_result(path)) is None:
        budget = StepBudget(
            frames=model.metadata.frames,
            max_frames=context.max_environment_steps,
            usage_path=usage_path,
        )
        replace(task, budget=budget).check_budget()
        teacher, game = Teacher(*context.build_teacher(model)), task.policy.game
        context.announce_task(game)
        rollout_settings = budget.limit_rollouts(game, RolloutSettings(task.scenario))
        warm_start = WarmStart(
            teacher, settings, rollout_settings, context.runner, context.seed, budget
        )
        result = warm_start.fit_weights(task.policy, partial_path)
        save_result(path, *result)
    partial_path.unlink(missing_ok=True)
    usage_path.unlink(missing_ok=True)
    weights, frame_count = result
    return weights, model.metadata.frames + frame_count, fingerprint
