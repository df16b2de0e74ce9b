"""Builds an MLP policy, and prepares its evolution."""

from epls.environment.components import GameComponents
from epls.policies.context import TrainingContext
from epls.policies.evolution.factory import prepare_evolution
from epls.policies.mlp.agent import MlpPolicy
from epls.policies.mlp.settings import MlpSettings
from epls.policies.mlp.task import MlpTask
from epls.policies.training import PolicyTraining


def build_policy(game: GameComponents, basis: MlpSettings, seed: int) -> MlpPolicy:
    return MlpPolicy(game, basis, seed)


def prepare_training(context: TrainingContext) -> PolicyTraining:
    settings = context.settings.get_block(MlpSettings)
    policy = context.build_policy(settings, context.action_repeat)
    task = MlpTask(
        policy, context.entry.get_scenario(None), context.settings, context.runner, context.seed
    )
    return prepare_evolution(task, settings, context.compute_fingerprint(context.action_repeat))
