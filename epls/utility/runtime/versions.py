"""The software versions that results depend on."""

import platform
from collections.abc import Sequence
from functools import cache
from importlib.metadata import distributions

EPLS_VERSION = "0.4.0"
_DISTRIBUTIONS = {
    **{name: [name] for name in ("torch", "numpy", "numba", "gymnasium")},
    "Box2D": ["ufal.pybox2d", "box2d-py", "Box2D"],  # three builds of the same module
    **{name: [name] for name in ("pygame-ce", "pillow", "vizdoom")},
}


def get_versions(game_libraries: Sequence[str] = ()) -> dict[str, str]:
    """Return the EPLS, Python and library versions, and the platform under `system`.

    `game_libraries` names the optional distributions that the game in use depends on.
    """
    system = f"{platform.system()} {platform.machine()}"
    base_versions = {"epls": EPLS_VERSION, "python": platform.python_version(), "system": system}
    libraries = *_DISTRIBUTIONS, *game_libraries
    return base_versions | {library: _get_version(library) for library in libraries}


@cache
def _get_version(library: str) -> str:
    names = _DISTRIBUTIONS.get(library, [library])
    installed = (match for name in names for match in distributions(name=name))
    return next((distribution.version for distribution in installed), "not installed")
