"""Initial weights for an AttentionAgent, by imitation of a planner.

Attention keys are evolved on the planner's episodes. Then the student acts, and after each round
its LSTM is retrained from scratch on all labeled episodes (DAgger, Ross et al. 2011).
"""

import copy
import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from epls.environment.episode_runner import RolloutSettings
from epls.environment.rollout_runner import RolloutRunner
from epls.policies.attention.agent import AttentionPolicy
from epls.policies.attention.behavior_cloning import clone_behavior, compute_output_bias
from epls.policies.attention.dagger import DaggerCollector, Demonstration, Teacher
from epls.policies.attention.key_search import search_keys
from epls.policies.attention.settings import WarmStartSettings
from epls.policies.attention.warm_start_state import WarmStartState
from epls.policies.evolution.evaluator import GameEvaluator, evaluate_population
from epls.policies.step_budget import StepBudget, get_episode_frames
from epls.utility.nn.devices import use_one_thread
from epls.utility.numerics.seeds import derive_training_seeds
from epls.utility.numerics.statistics import format_score, format_scores

logger = logging.getLogger(__name__)

_EPISODES_PER_BATCH, _EPISODES_PER_DISPATCH = 8, 16
_MAX_TEACHER_DECISIONS = 6000
_OUTPUT_GAINS = (1.0, 1.3, 1.8, 3.0, 8.0)
_SUBJECT = "the warm start's next episodes (policy.warm_start.decisions, rounds, keys, trials)"


@dataclass(frozen=True)
class WarmStart:
    """Runs the key search, the DAgger rounds and the selection of an output gain."""

    teacher: Teacher
    settings: WarmStartSettings
    rollout_settings: RolloutSettings
    runner: RolloutRunner
    seed: int
    budget: StepBudget
    """The frame counter, which starts at the teacher's frames."""

    def fit_weights(self, policy: AttentionPolicy, checkpoint: Path) -> tuple[np.ndarray, int]:
        """Return the fitted weights, shaped (size,), and the number of frames used.

        The state is saved to `checkpoint` after the key selection and after each round. A run that
        resumes from it ends with the same weights. The caller deletes it.
        """
        student, teacher_frames = copy.copy(policy), self.budget.frames
        state = WarmStartState.load(checkpoint)
        self.budget.frames += state.frame_count if state else 0
        self.budget.restore_usage()
        if state:
            logger.info(f"Warm start: resuming after round {state.completed_rounds}.")
            student.weights = state.weights
        else:
            student.weights = np.zeros(student.size, np.float32)
            demonstrations, key_selection_frames = self._choose_key(student)
            state = WarmStartState(student.weights, demonstrations, key_selection_frames, 0)
            state.save(checkpoint)
        for round_index in range(state.completed_rounds + 1, self.settings.rounds + 1):
            state.demonstrations += self._collect_demonstrations(
                student, round_index, self.settings.decisions
            )
            self._fit_student(student, state.demonstrations, self.settings.fitting_steps)
            state.weights, state.completed_rounds = student.weights, round_index
            state.save(checkpoint)
        expert_actions = [demonstration.expert_actions for demonstration in state.demonstrations]
        candidates = _apply_output_gains(student, np.concatenate(expert_actions))
        best_index, _ = self._select_best_candidate(student, candidates, "gains")
        return candidates[best_index], self.budget.frames - teacher_frames

    def _select_best_candidate(
        self, student: AttentionPolicy, candidates: np.ndarray, name: str
    ) -> tuple[int, int]:
        """Return the index of the candidate with the highest mean return, and the frames used."""
        seeds = derive_training_seeds(self.settings.trials, self.seed, name)
        episode_frames = get_episode_frames(student.game, self.rollout_settings)
        self.budget.reserve_frames(len(candidates) * len(seeds) * episode_frames, _SUBJECT)
        evaluation = evaluate_population(
            self.runner, GameEvaluator(student, self.rollout_settings), candidates, seeds
        )
        self.budget.spend_frames(int(evaluation.frames.sum()))
        scores = evaluation.returns.mean(axis=1)
        logger.info(
            f"Warm start: the {name} have mean returns "
            f"{', '.join(format_scores(scores.tolist(), min_decimals=0))}."
        )
        return int(scores.argmax()), int(evaluation.frames.sum())

    def _fit_student(
        self, student: AttentionPolicy, demonstrations: list[Demonstration], step_count: int
    ) -> None:
        with use_one_thread():
            for name, matrix in clone_behavior(
                student.network, demonstrations, step_count, self.seed
            ).items():
                student.network.unpack_weights(student.weights)[name][:] = matrix

    def _choose_key(self, student: AttentionPolicy) -> tuple[list[Demonstration], int]:
        """Set the student's weights to those fitted with the best key.

        Return the teacher's demonstrations with that key's features as inputs, and the number of
        frames used to evaluate the keys.
        """
        teacher_demonstrations = self._collect_demonstrations(
            student, 0, min(self.settings.decisions, _MAX_TEACHER_DECISIONS)
        )
        frames, expert_actions = (
            np.concatenate(arrays)
            for arrays in list(zip(*teacher_demonstrations, strict=True))[1:3]
        )
        with use_one_thread():
            keys = search_keys(student.network, frames, expert_actions, self.settings, self.seed)
        candidates = []
        for key in keys:
            demonstrations = _apply_key(student, key, teacher_demonstrations)
            self._fit_student(student, demonstrations, -(-self.settings.fitting_steps // 4))
            candidates.append((student.weights.copy(), demonstrations))
        best_index, evaluation_frames = self._select_best_candidate(
            student, np.array([weights for weights, _ in candidates]), "keys"
        )
        student.weights, demonstrations = candidates[best_index]
        return demonstrations, evaluation_frames

    def _collect_demonstrations(
        self, student: AttentionPolicy, round_index: int, min_decisions: int
    ) -> list[Demonstration]:
        """Collect at least `min_decisions` labeled decisions. The teacher acts in round 0."""
        noise = 0.0 if round_index else self.settings.noise
        collector = DaggerCollector(
            self.teacher, student, round_index > 0, self.rollout_settings, noise, self.seed
        )
        (first_seed,) = derive_training_seeds(1, self.seed, "lessons", round_index)
        demonstrations = self.budget.collect_until(
            replace(self.runner, batch_size=_EPISODES_PER_BATCH),
            collector.collect_demonstrations,
            range(first_seed, first_seed + min(_EPISODES_PER_DISPATCH, min_decisions)),
            get_episode_frames(student.game, self.rollout_settings),
            lambda demonstration: (len(demonstration.expert_actions), demonstration.frames),
            min_decisions,
            _SUBJECT,
        )
        score, actor_name = (
            np.mean([demonstration.score for demonstration in demonstrations]),
            "student" if round_index else "teacher",
        )
        logger.info(
            f"Warm start, round {round_index}: the {actor_name} has a mean return of "
            f"{format_score(score)} "
            f"over {len(demonstrations)} episodes."
        )
        return demonstrations


def _apply_key(
    student: AttentionPolicy, key: np.ndarray, demonstrations: list[Demonstration]
) -> list[Demonstration]:
    """Set the student's key to `key` and its query to a constant.

    Return `demonstrations` with each image replaced by the student's features.
    """
    network = student.network
    projections = network.unpack_weights(student.weights)["projections"]
    projections[0, -1], projections[network.settings.query_size, :-1] = len(key) ** 0.5 / 4, key

    def compute_features(frames: np.ndarray) -> np.ndarray:
        importance = network.compute_importances(np.tile(projections, (len(frames), 1, 1)), frames)
        return network.compute_features(network.select_top_corners(importance))

    return [
        demonstration._replace(inputs=compute_features(demonstration.inputs))
        for demonstration in demonstrations
    ]


def _apply_output_gains(student: AttentionPolicy, expert_actions: np.ndarray) -> np.ndarray:
    """Return the student's weights with the output scaled by each gain: (gains, size).

    A least-squares fit regresses to the mean action, so its deviations from it are too small.
    """
    candidates, gains = (
        np.tile(student.weights, (len(_OUTPUT_GAINS), 1)),
        np.array(_OUTPUT_GAINS)[:, None],
    )
    output_weights = student.network.unpack_weights(candidates)["output"]
    output_weights *= gains[..., None]
    output_weights[..., -1] += (1 - gains) * compute_output_bias(expert_actions)
    return candidates
