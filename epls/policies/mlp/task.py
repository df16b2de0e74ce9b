"""The evolution task of the MLP policy."""

from epls.environment.multi_agent import MultiAgentSimulator
from epls.policies.evolution.evaluator import FitnessEvaluator
from epls.policies.evolution.task import EvolutionTask
from epls.policies.mlp.agent import MlpPolicy
from epls.policies.mlp.evaluator import CompiledEvaluator


class MlpTask(EvolutionTask):
    """Uses `CompiledEvaluator` when the game and the settings support it."""

    policy: MlpPolicy

    def create_evaluator(self, max_frames: int | None) -> FitnessEvaluator:
        info, scenario = self.policy.game.env_factory.info, self.limit_scenario(max_frames)
        is_vectorizable = scenario.level_seed is None and not (
            max_frames and self.settings.no_reward_timeout_frames
        )
        is_vectorizable &= not isinstance(info.simulator, MultiAgentSimulator)
        if info.simulator and info.max_episode_frames and is_vectorizable:
            frame_limit = min(
                scenario.max_frames or info.max_episode_frames, info.max_episode_frames
            )
            is_budgeted = self.budget.max_frames is not None
            return CompiledEvaluator(self.policy, info.simulator, frame_limit, is_budgeted)
        return super().create_evaluator(max_frames)
