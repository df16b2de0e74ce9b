"""An iteration's rounds: their sizes, their agents, resuming, and training without validation."""

from pathlib import Path

import cue
import gymnasium
import numpy as np
import pytest
import torch
from conftest import get_returns

from epls.experiments.experiment import MODEL_FILE
from epls.experiments.trainers.rounds import RoundCollector
from epls.mdrnn.loss import MdrnnTask
from epls.planning.agent import PlanningAgent
from epls.training.joint_task import JointTask
from epls.utility.nn.optimizers import OptimizerGroup
from epls.utility.storage.episodes import StoredEpisode
from epls.utility.storage.tensor_files import compute_identity
from epls.vae.network import encode_observations
from epls.world_model.model import WorldModel

ROUNDS = {
    "is_iterative_train_mdrnn": True,
    "iterative_trainer": {"num_iterations": 1, "decisions": 80, "rounds": 4},
    "iterative_trainer.updates_per_decision": 0.15,
    "test_suite.is_run_planning_tests": False,
}
SMALL_ENCODER = {
    "iterative_trainer.vae_epochs": None,
    "iterative_trainer.encoder.batch_size": 8,
    "mdrnn.context_frames": 2,
}


def record_calls(monkeypatch, owner, name, describe_call):
    records, method = [], getattr(owner, name)

    def call_and_record(self, *arguments):
        records.append(describe_call(self))
        return method(self, *arguments)

    monkeypatch.setattr(owner, name, call_and_record)
    return records


def test_each_round_collects_with_new_weights_and_trains_on_all_data(run_cue, monkeypatch):
    run_cue({"test_suite.is_run_planning_tests": False})
    identities = record_calls(
        monkeypatch, PlanningAgent, "act", lambda agent: compute_identity(agent.model.mdrnn)
    )
    table_sizes = record_calls(
        monkeypatch, MdrnnTask, "iterate_batches", lambda task: task.training_table.decision_count
    )
    steps = record_calls(monkeypatch, OptimizerGroup, "apply_gradients", id)
    row = run_cue(ROUNDS | {"iterative_trainer.test_trials": 0})["iterate"]["iterations"][1]
    assert [point["frames"] for point in row["rounds"]] == [60, 80, 100, 120]
    assert len(set(identities)) == 4 and np.diff(table_sizes).tolist() == [20] * 3
    assert len(steps) == 12


@pytest.mark.parametrize(
    ("form", "overrides"),
    [
        ("symbols", {}),
        ("robot", {}),
        ("stack", {"vae.keypoint_count": 2, "iterative_trainer.burst_probability": 0.5}),
    ],
)
def test_run_interrupted_between_rounds_ends_with_the_same_model(
    run_cue, command, monkeypatch, form, overrides
):
    settings = ROUNDS | SMALL_ENCODER | overrides | {"game_arguments": {"form": form}}
    run_cue(settings | {"experiment_name": "Y"})
    collect_before_epoch = RoundCollector.collect_before_epoch

    def interrupt_after_third_round(self, epoch):
        episodes = collect_before_epoch(self, epoch)
        if epoch == 3:
            raise KeyboardInterrupt
        return episodes

    with monkeypatch.context() as patch:
        patch.setattr("epls.training.loop.CHECKPOINT_SECONDS", -1)
        patch.setattr(RoundCollector, "collect_before_epoch", interrupt_after_third_round)
        assert command.get_exit_status(cue.SETTINGS | settings) == 130
    run_cue(settings)
    assert "resuming after epoch 2" in command.stderr
    resumed, expected = (WorldModel.load(Path(f"runs/iterative_{n}", MODEL_FILE)) for n in "XY")
    assert resumed.identity == expected.identity


def test_mdrnn_trains_on_the_latest_encodings_and_is_frozen_while_the_vae_trains(
    run_cue, monkeypatch
):
    iterate_batches, changes = JointTask.iterate_batches, []

    def record_changes(task, rng):
        for batch in iterate_batches(task, rng):
            identities = [compute_identity(network) for network in task.network.values()]
            yield batch
            changes.append([compute_identity(x) not in identities for x in task.network.values()])
        latents = task.mdrnn_task.training_table.rows["latent"]
        observations = task.training_observations.get_observations(np.arange(len(latents)))
        expected = encode_observations(task.network["vae"], observations, torch.device("cpu"))
        assert latents == pytest.approx(expected.numpy(), abs=0.05)
        assert latents[:, -1].std() > 0.5  # the part that is not an image

    monkeypatch.setattr(JointTask, "iterate_batches", record_changes)
    run_cue(ROUNDS | SMALL_ENCODER, form="robot")
    assert changes == [[True, False], *[[False, True]] * 3] * 4


def test_moving_pixels_get_extra_weight_by_default(run_cue, monkeypatch):
    compute_loss, weights = JointTask._compute_vae_loss, []

    def record_weights(task, batch):
        weights.append(batch.vae_batch.images["weights"])
        return compute_loss(task, batch)

    monkeypatch.setattr(JointTask, "_compute_vae_loss", record_weights)
    run_cue(ROUNDS | SMALL_ENCODER, form="robot")
    assert torch.cat(weights).min() == 1 < torch.cat(weights).max()


@pytest.mark.parametrize(("reward_threshold", "expected_iteration"), [(0, 1), (1, 4)])
def test_tied_validations_end_training_only_at_the_reward_threshold(
    run_cue, monkeypatch, reward_threshold, expected_iteration
):
    monkeypatch.setattr(gymnasium.spec("Cue-v0"), "reward_threshold", reward_threshold)
    settings = {"num_iterations": None, "decisions": 40, "rounds": 1}
    result = run_cue(ROUNDS | {"iterative_trainer": settings}, scale=0)
    assert result["iterate"]["kept_iteration"] == expected_iteration


def test_without_validation_all_steps_train_and_the_last_model_is_kept(run_cue):
    cue.step_log.clear()
    settings = {"max_environment_steps": 215, "iterative_trainer.test_trials": 0}
    result = run_cue(ROUNDS | settings | {"iterative_trainer": {"num_iterations": 3}})["iterate"]
    stored_steps = sum(StoredEpisode.open(x).info.decisions for x in Path("runs").rglob("*.npz"))
    assert len(cue.step_log) == stored_steps == result["frames"] == 215
    assert result["kept_iteration"] == 3 and all(
        row["is_collected"] for row in result["iterations"]
    )


@pytest.mark.parametrize(("scale", "is_planning"), [(0, False), (1, True)])
def test_explorer_collects_while_rewards_are_constant(run_cue, monkeypatch, scale, is_planning):
    decisions = record_calls(monkeypatch, PlanningAgent, "act", id)
    run_cue(ROUNDS | {"iterative_trainer.test_trials": 0}, scale=scale, offset=-1)
    assert bool(decisions) == is_planning


def test_masks_are_stored_only_if_they_forbid_a_choice(run_cue):
    for name, mask in (("X", "info"), ("Y", "")):
        run_cue({"experiment_name": name, "test_suite.is_run_planning_tests": False}, mask=mask)
    masked, unmasked = (
        StoredEpisode.open(next(Path("runs", name, "data").glob("*.npz"))).load() for name in "XY"
    )
    cues = (masked.observations["observation"][:-1, 0] - 1e4).astype(int)
    assert np.array_equal(masked.masks, np.arange(cue.CUE_COUNT) != cues[:, None])
    assert unmasked.masks is None


def test_composite_actions_are_learned_in_bfloat16(run_cue, monkeypatch):
    for module in ("utility.nn.devices", "world_model.inference"):
        monkeypatch.setattr(f"epls.{module}.select_compute_dtype", lambda _: torch.bfloat16)
    settings = {
        "mdrnn": {"hidden_units": 4, "head_units": 16, "actor_critic_units": 16, "discount": 0.5},
        "mdrnn.context_frames": 2,
        "planning.planning_agent": "PROPOSAL",
        "test_suite.is_run_planning_tests": True,
    }
    returns = get_returns(run_cue(cue.LEARN | ROUNDS | settings, actions="dict"))
    assert np.mean(returns) >= 0.9 * cue.LENGTH


def test_vae_and_mdrnn_train_jointly_in_bfloat16(run_cue, monkeypatch):
    for module in ("utility.nn.devices", "world_model.inference", "vae.loss"):
        monkeypatch.setattr(f"epls.{module}.select_compute_dtype", lambda _: torch.bfloat16)
    settings = {"iterative_trainer": {"num_iterations": 1, "decisions": 40, "rounds": 2}}
    run_cue(ROUNDS | SMALL_ENCODER | settings | {"iterative_trainer.test_trials": 0}, form="robot")
    before, after = (WorldModel.load(Path("runs", x, MODEL_FILE)) for x in ("X", "iterative_X"))
    weight_pairs = zip(before.vae.parameters(), after.vae.parameters(), strict=True)
    assert not any(torch.equal(*pair) for pair in weight_pairs)
