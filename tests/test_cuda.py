"""Training and planning on a CUDA GPU, against the CPU. The first tests need no GPU."""

from pathlib import Path

import cue
import gymnasium
import numpy as np
import pytest
import torch
from test_rounds import ROUNDS, SMALL_ENCODER

import epls
from epls.experiments.experiment import MODEL_FILE
from epls.experiments.factories import choose_agent_device
from epls.training import device_check
from epls.utility.nn import cuda_graphs, devices
from epls.utility.nn.tensor_trees import move_tensors
from epls.utility.nn.updates import WeightUpdater
from epls.world_model.model import WorldModel

requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
JOINT = ROUNDS | SMALL_ENCODER | {"iterative_trainer.test_trials": 0}
CASES = [
    ({"form": "robot", "actions": "dict"}, {}),
    ({"form": "stack"}, {"vae.keypoint_count": 2}),
    ({"form": "symbols", "mask": "info"}, {"mdrnn.head_units": 0}),
    ({"form": "image"}, {"vae_trainer.distorted_share": 0.5, "mdrnn_trainer.optimiser": "adam"}),
]


@pytest.mark.parametrize(("arguments", "overrides"), CASES)
def test_losses_neither_read_values_nor_create_cpu_tensors(
    run_cue, monkeypatch, arguments, overrides
):
    """Both fail on the meta device, as they would in the capture of a CUDA graph."""
    update_weights, meta, names = WeightUpdater.update_weights, torch.device("meta"), set()

    def compute_on_meta_device(updater, batch, learning_rate):
        task = batch.compute_loss.__self__
        names.add(type(task).__name__)
        with monkeypatch.context() as patch:
            for owner in (x for x in (task, *vars(task).values()) if hasattr(x, "iterate_batches")):
                patch.setattr(owner, "device", meta, raising=False)
            for module in updater.optimizer.network.modules():
                for tensors in (module._parameters, module._buffers):
                    for name, tensor in tensors.items():
                        patch.setitem(tensors, name, tensor.to(meta))
            assert batch.compute_loss(move_tensors(batch.inputs, meta)).is_meta
        update_weights(updater, batch, learning_rate)

    monkeypatch.setattr(WeightUpdater, "update_weights", compute_on_meta_device)
    run_cue(JOINT | overrides | {"iterative_trainer.rounds": 1}, **arguments)
    assert {"VaeTask", "MdrnnTask"} <= names


def raise_kernel_error(*arguments, **options):
    raise RuntimeError("CUDA error: no kernel image is available\nmore advice")


@pytest.mark.parametrize("fault", [None, "error", "no update"])
def test_auto_selects_the_gpu_only_if_its_updates_match_the_cpu(monkeypatch, config, fault):
    """The CPU stands in for the GPU, with a fault in the first trial."""
    compute_losses, names = device_check.compute_trial_losses, []

    def run_trial(device):
        with monkeypatch.context() as patch:
            if fault and not names:
                step = raise_kernel_error if fault == "error" else lambda *_: None
                patch.setattr("epls.utility.nn.optimizers.OptimizerGroup.apply_gradients", step)
            names.append(device)
            return compute_losses(torch.device("cpu"))

    monkeypatch.setattr(torch.cuda, "is_available", lambda: not names)
    monkeypatch.setattr(device_check, "choose_device", str)
    monkeypatch.setattr(device_check, "compute_trial_losses", run_trial)
    monkeypatch.setattr(device_check, "_is_reliable", device_check._is_reliable.__wrapped__)
    assert device_check.choose_training_device("auto") == ("cpu" if fault else "cuda")
    assert choose_agent_device(config).type == "cpu"


def test_named_gpu_that_runs_no_kernels_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", raise_kernel_error)
    with pytest.raises(epls.InputError, match=r"no kernel image is available$"):
        devices.choose_device("cuda")


@requires_gpu
@pytest.mark.parametrize(("arguments", "overrides"), CASES)
def test_graphs_train_as_eager_calls_do_and_like_the_cpu(
    run_cue, monkeypatch, arguments, overrides
):
    settings = JOINT | cue.LEARN | overrides | {"iterative_trainer.updates_per_decision": 1}
    settings |= {"mdrnn_trainer.max_epochs": 1, "mdrnn_trainer.learning_rate": 0.003}
    monkeypatch.setattr(devices, "select_compute_dtype", lambda _: torch.float32)
    monkeypatch.setattr("epls.vae.loss.select_compute_dtype", lambda _: torch.float32)

    def train_model(name, device):
        result = run_cue(settings | {"experiment_name": name, "device": device}, **arguments)
        model = WorldModel.load(Path(f"runs/iterative_{name}", MODEL_FILE))
        return model.identity, result["train_mdrnn"]["held_out"]

    _, expected_metrics = train_model("Cpu", "cpu")
    identity, metrics = train_model("Graphs", "auto")
    monkeypatch.setattr(cuda_graphs, "_MAX_GRAPH_COUNT", 0)
    assert train_model("Eager", "auto")[0] == identity
    assert metrics["reward"] == pytest.approx(expected_metrics["reward"], rel=0.1)


@requires_gpu
@pytest.mark.parametrize("planner", ["RHEA", "RMHC", "MCTS", "SGDHC", "CEM", "MPPI", "PROPOSAL"])
def test_planner_chooses_the_same_action_as_on_the_cpu(tanks_path, planner):
    observation, _ = gymnasium.make("epls/WaterTanks-v0").reset(seed=0)
    overrides = {"runs_dir": tanks_path.parents[1], "planning.planning_agent": planner}
    actions = []
    for device in ("cpu", "cuda"):
        agent = epls.load_agent("Tanks", overrides | {"device": device})
        agent.reset(0)
        actions.append(agent.act(observation))
    np.testing.assert_allclose(*actions, atol=1e-3)
