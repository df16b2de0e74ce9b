"""Builds a World Models controller, and prepares its evolution."""

from epls.environment.components import GameComponents
from epls.environment.episode_runner import RolloutSettings
from epls.policies.context import TrainingContext
from epls.policies.controller.agent import Controller
from epls.policies.controller.settings import DREAM_SETTINGS_KEY, ControllerSettings
from epls.policies.controller.task import ControllerTask
from epls.policies.evolution.factory import prepare_evolution
from epls.policies.training import PolicyTraining
from epls.world_model.inference import InferenceModel


def build_policy(game: GameComponents, basis: InferenceModel, seed: int) -> Controller:
    return Controller(game, basis)


def prepare_training(context: TrainingContext) -> PolicyTraining:
    settings = context.settings.get_block(ControllerSettings)
    context = context.override_agent(settings.dream_settings, DREAM_SETTINGS_KEY)
    model = context.load_world_model(settings.world_model)
    policy = context.build_policy(model, model.metadata.action_repeat)
    task = ControllerTask(
        policy,
        context.entry.get_scenario(None),
        context.settings,
        context.runner,
        context.seed,
        dream_settings=settings,
        objective=context.build_objective(model, policy.game),
        temperature=context.dream_temperature,
        exploration=context.exploration,
        rollout_settings=RolloutSettings(None, max_decisions=context.max_training_decisions),
    )
    fingerprint = context.compute_dream_fingerprint(model, policy.game)
    return prepare_evolution(task, model, fingerprint, model.metadata.frames)
