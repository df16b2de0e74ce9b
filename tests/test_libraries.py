"""Libraries that are missing, or whose private interfaces have changed, and Numba's cache."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import cma
import numpy as np
import pytest
import torch

import epls
from epls.utility.nn.packed_linear import PackedLinear, is_packing_supported

PACKAGE = Path(epls.__file__).parent
IMPORT_COMPILER = "from epls.utility.numerics.jit import compile_kernel\n"


def test_kernel_is_recompiled_only_when_imported_file_changes(tmp_path):
    package = tmp_path / "epls"
    shutil.copytree(PACKAGE / "utility", package / "utility")
    sources = {
        "__init__": "",
        "constants": "GAIN = 2",
        "inner": IMPORT_COMPILER + "from epls.constants import GAIN\n"
        "@compile_kernel(inline='always')\ndef scale(x): return GAIN * x",
        "outer": IMPORT_COMPILER + "from epls.inner import scale\n"
        "@compile_kernel()\ndef run(x): return scale(x)",
    }
    script = "from epls.outer import run; print(run(10), len(run.stats.cache_hits))"

    def run_kernel(**edits):
        for name, source in edits.items():
            (package / f"{name}.py").write_text(source)
        command = [sys.executable, "-B", "-c", script]
        output = subprocess.check_output(command, cwd=tmp_path, text=True)
        return tuple(map(int, output.split()))

    assert run_kernel(**sources) == (20, 0)
    assert run_kernel(unrelated="VALUE = 1") == (20, 1)
    assert run_kernel(constants="GAIN = 3") == (30, 0)
    assert run_kernel(inner=sources["inner"].replace("* x", "+ x")) == (13, 0)


@pytest.mark.parametrize("game", ["CarRacing-v3", "LunarLander-v3"])
def test_missing_box2d_is_reported_once_without_traceback(tmp_path, game):
    (tmp_path / "Box2D.py").write_text("raise ModuleNotFoundError('missing', name='Box2D')")
    command = [sys.executable, PACKAGE.parent / "main.py", "--set", f"game={game}"]
    variables = os.environ | {"PYTHONPATH": str(tmp_path)}
    process = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert process.returncode == 2 and "Traceback" not in process.stderr
    assert process.stderr.count(f"{game} needs Box2D, which is not installed") == 1


def raise_schema_error(*arguments):
    raise RuntimeError("the operator's schema has changed")


@pytest.mark.parametrize("operator", [raise_schema_error, lambda inputs, *_: inputs[:, :2]])
def test_packed_linear_falls_back_if_private_torch_operator_changes(monkeypatch, request, operator):
    request.addfinalizer(is_packing_supported.cache_clear)
    is_packing_supported.cache_clear()
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", operator)
    linear, inputs = torch.nn.Linear(5, 2).requires_grad_(False), torch.rand(3, 5)
    assert torch.equal(PackedLinear(linear)(inputs), linear(inputs))


@pytest.mark.parametrize("checkpoint_version", ["4.6.0", "99.0"])
def test_unverified_cma_version_resumes_from_mean_and_converges(monkeypatch, checkpoint_version):
    def run_generations(strategy, generation_count):
        for _ in range(generation_count):
            strategy.tell(-np.square(strategy.ask() - 1).sum(axis=1))
        return strategy

    monkeypatch.setattr(cma, "__version__", checkpoint_version)
    interrupted = run_generations(epls.make_strategy(6), 20)
    monkeypatch.setattr(cma, "__version__", "99.0")
    resumed = epls.make_strategy(6)
    resumed.restore_state(interrupted.get_state())
    assert not any(name.startswith("search.") for name in resumed.get_state())
    assert (resumed.generation, resumed.sigma) == (20, interrupted.sigma)
    assert np.abs(resumed.ask().mean(axis=0) - interrupted.mean).max() < interrupted.sigma
    assert np.abs(run_generations(resumed, 40).mean - 1).max() < 1e-3
