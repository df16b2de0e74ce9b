"""The built wheel, installed outside the checkout, and the script that sets up .venv."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SUBMODULE_NAMES = [path.stem for path in (ROOT / "epls").iterdir() if not path.name.startswith("_")]
USER_SCRIPT = """
import gymnasium
import environment, play, utility
import epls

assert environment.OWNER == play.OWNER == utility.OWNER == "user"
env = gymnasium.make("epls/SwingUp-v0")
agent = epls.load_agent("Policy_SwingUp")
observation, _ = env.reset(seed=0)
score = 0
for _ in range(1000):
    observation, reward, *_ = env.step(agent.act(observation))
    score += reward
print(epls.__file__, score, sep="\\n")
"""


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    """Install a wheel built from a copy in which the symlinks are files, as on Windows."""
    source, site = (tmp_path_factory.mktemp(name) for name in ("source", "site"))
    for path in ROOT.iterdir():
        if path.is_symlink():
            (source / path.name).write_text(os.fspath(path.readlink()))
        elif path.is_file():
            shutil.copy(path, source)
    for name in ("epls", "scripts"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-compile"]
    subprocess.run([*install, "--target", site, source], check=True)
    return site


def run_installed(site_directory, arguments, cwd, **variables):
    """Run Python on the installed wheel. -S skips .pth files, so the checkout is not importable."""
    paths = os.pathsep.join([str(site_directory), sysconfig.get_path("purelib")])
    variables = os.environ | {"PYTHONPATH": paths} | variables
    command = [sys.executable, "-S", *arguments]
    return subprocess.check_output(command, cwd=cwd, env=variables, text=True)


def test_wheel_installs_one_top_level_package(site_directory):
    names = {path.name for path in site_directory.iterdir() if path.suffix != ".dist-info"}
    assert names == {"epls", "bin"}


def test_installed_cli_trains_and_evaluates_in_any_directory(site_directory, tmp_path):
    (working_directory := tmp_path / "mon été").mkdir()

    def run_command(*arguments):
        arguments = [site_directory / "bin" / "epls", "--json", *arguments]
        return json.loads(run_installed(site_directory, arguments, working_directory))

    stages = ["generate_data", "train_vae", "train_mdrnn", "iterate", "planning_tests"]
    assert list(run_command("--preset", "smoke")) == stages
    result = run_command("--set", "test_suite.scenarios=planning_forward_test")
    assert result["planning_tests"]["planning_forward_test"]["success_rate"] == 1
    assert [path.name for path in working_directory.iterdir()] == ["runs"]


def test_api_works_with_conflicting_module_names_and_no_writable_cache(site_directory, tmp_path):
    site = shutil.copytree(
        site_directory, tmp_path / "site", ignore=shutil.ignore_patterns("__pycache__")
    )
    # Root ignores permission bits, but cannot create a directory at or under a file's path.
    (home := tmp_path / "home").touch()
    for path in list(site.rglob("__init__.py")):
        path.with_name("__pycache__").touch()
    for name in ("main", *SUBMODULE_NAMES):
        (tmp_path / f"{name}.py").write_text('OWNER = "user"')
    (tmp_path / "script.py").write_text(USER_SCRIPT)
    variables = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(home))
    module_path, score = run_installed(site, ["script.py"], tmp_path, **variables).splitlines()
    assert Path(module_path).is_relative_to(site) and float(score) > 880
    assert not list(tmp_path.rglob("*.nbi"))


def write_fake_python(path, version):
    """Write a shell script that emulates Python `version` for the calls that setup.sh makes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        f"""#!/bin/sh
case $1 in
    -V) echo "Python {version}" ;;
    -c) [ {version.partition(".")[2]} -ge 14 ] && echo "$0" ;;
    -m) rm -rf .venv; mkdir -p .venv/bin; cp "$0" .venv/bin/python; cp "$0" .venv/bin/pip ;;
esac
"""
    )
    path.chmod(0o755)


@pytest.mark.skipif(os.name != "posix", reason="runs shell scripts")
@pytest.mark.parametrize(
    ("installed", "existing", "requested", "expected"),
    [
        (["3.15", "3.14"], None, None, "Python 3.14"),
        (["3.15"], None, None, "Python 3.15"),
        (["3.15", "3.14"], None, "python3.15", "Python 3.15"),
        (["3.15"], "3.13", None, "Python 3.15"),
        (["3.14"], "3.15", None, "Python 3.15"),
        (["3.14"], "3.15", "python3.14", "Python 3.14"),
        (["3.13"], "3.13", None, "EPLS needs Python 3.14 or newer"),
        (["3.13", "3.14"], "3.14", "python3.13", "PYTHON=python3.13 is not Python 3.14"),
    ],
)
def test_setup_script_selects_interpreter(tmp_path, installed, existing, requested, expected):
    for version in installed:
        write_fake_python(tmp_path / "bin" / f"python{version}", version)
    for tool in ("rm", "mkdir", "cp"):
        (tmp_path / "bin" / tool).symlink_to(shutil.which(tool))
    for name in ("python", "pip") if existing else ():
        write_fake_python(tmp_path / ".venv" / "bin" / name, existing)
    script = 'set -euo pipefail; source "$0"; ensure_interpreter; .venv/bin/python -V'
    process = subprocess.run(
        [shutil.which("bash"), "-c", script, ROOT / "scripts" / "setup.sh"],
        cwd=tmp_path,
        env={"PATH": str(tmp_path / "bin"), "PYTHON": requested or ""},
        capture_output=True,
        text=True,
    )
    if expected.startswith("Python"):
        assert (process.returncode, process.stdout.strip()) == (0, expected)
    else:
        assert process.returncode == 2 and expected in process.stderr
        assert (tmp_path / ".venv" / "bin" / "python").exists()
