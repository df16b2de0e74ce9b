import ast
import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "epls"
LAYERS = [
    ["cli", "api"],
    ["stages"],
    ["experiments"],
    ["training", "tests_custom", "play"],
    ["planning", "policies"],
    ["world_model"],
    ["environment", "vae", "mdrnn", "tuning"],
    ["utility"],
    ["pretrained"],
]
DEPTHS = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}
SYMLINKS = ["vae", "mdrnn", "planning", "environment", "tuning", "tests_custom", "utility"]
# The engines' directories are excluded, because other games' directories import from them.
ENGINES = {"doom", "mujoco_engine"}
GAMES = sorted({path.parent.name for path in PACKAGE.glob("environment/games/*/*.py")} - ENGINES)


def list_sources(submodule):
    return [*PACKAGE.glob(f"{submodule}.py"), *PACKAGE.glob(f"{submodule}/**/*.py")]


def list_imports(path):
    """Yield each imported name, split at its dots."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_every_submodule_is_assigned_to_layer():
    submodules = {path.relative_to(PACKAGE).parts[0] for path in PACKAGE.rglob("*.py")}
    assert {submodule.removesuffix(".py") for submodule in submodules} == {"__init__", *DEPTHS}


@pytest.mark.parametrize("submodule", DEPTHS)
def test_layer_imports_only_from_lower_layers(submodule):
    names = [name for path in list_sources(submodule) for name in list_imports(path)]
    imported_submodules = {name[1] for name in names if name[0] == "epls"} - {submodule}
    assert {name for name in imported_submodules if DEPTHS[name] <= DEPTHS[submodule]} == set()


def test_no_module_imports_through_symlink():
    paths = [*PACKAGE.rglob("*.py"), *ROOT.glob("scripts/*.py"), *ROOT.glob("tests/*.py")]
    assert {name[0] for path in paths for name in list_imports(path)} & set(SYMLINKS) == set()


@pytest.mark.parametrize("name", SYMLINKS)
def test_top_level_source_directory_links_into_package(name):
    link = ROOT / name  # a file that holds the target, in a checkout without symlink support
    target = os.fspath(link.readlink()) if link.is_symlink() else link.read_text()
    assert target == f"epls/{name}"


@pytest.mark.parametrize("game", GAMES)
def test_game_name_appears_only_in_its_directory(game):
    for path in PACKAGE.rglob("*.py"):
        text = path.read_text(encoding="utf-8").lower().replace("_", "")
        assert game.replace("_", "") not in text or path.parent.name == game, path
