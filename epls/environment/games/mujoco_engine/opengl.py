"""Selects MuJoCo's OpenGL backend, and owns the process's one OpenGL context.

Importing this module sets `MUJOCO_GL`, so import `mujoco` from here.
"""

import ctypes
import importlib
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any

from epls.utility.runtime.errors import InputError

_HEADLESS_LIBRARIES: dict[str, list[tuple[str, ...]]] = {
    "egl": [("libEGL.so.1",), ("libGL.so.1", "libOpenGL.so.0")],
    "osmesa": [("libOSMesa.so", "libOSMesa.so.8", "libOSMesa.so.6")],
}
"""The shared libraries that each backend requires, each as a tuple of alternative file names."""
_DISABLED_VALUES = ("off", "disable", "disabled", "false", "0")


def _can_load_library(file_names: tuple[str, ...]) -> bool:
    for file_name in file_names:
        with suppress(OSError):
            return bool(ctypes.CDLL(file_name))
    return False


def _select_backend() -> str:
    """Return the backend for `MUJOCO_GL`: the user's, or else the first that is installed.

    Return "off" if its libraries are missing, since `import mujoco` would then fail.
    """
    requested_backend = os.getenv("MUJOCO_GL", "").strip().lower()
    if sys.platform != "linux" or requested_backend not in ("", *_HEADLESS_LIBRARIES):
        return requested_backend or "glfw"
    for backend, libraries in _HEADLESS_LIBRARIES.items():
        if requested_backend in ("", backend) and all(map(_can_load_library, libraries)):
            return backend
    return "off"


_BACKEND = os.environ["MUJOCO_GL"] = _select_backend()
# Mesa's rasteriser threads slow down small frames, and compete with the workers for cores.
os.environ.setdefault("LP_NUM_THREADS", "0")
mujoco: Any = importlib.import_module("mujoco")

# A thread has one current context. A separate thread keeps this one apart from the window's.
_render_thread = ThreadPoolExecutor(1, "opengl")


def call_with_gl_context[Result](function: Callable[[], Result]) -> Result:
    """Call `function` with the context current. Raise `InputError` if OpenGL is unavailable."""

    def call_function() -> Result:
        _get_gl_context().make_current()
        return function()

    if _BACKEND in _HEADLESS_LIBRARIES:
        return _render_thread.submit(call_function).result()
    return call_function()  # GLFW requires the main thread


def _preload_triton() -> None:
    """Import triton, if installed, unless Mesa's LLVM is already loaded.

    torch's optimisers import triton, which causes a segmentation fault once that LLVM is loaded.
    """
    if sys.platform == "linux" and not hasattr(ctypes.CDLL(None), "LLVMContextCreate"):
        with suppress(ImportError):
            importlib.import_module("triton")


@cache
def _get_gl_context() -> Any:
    """Create the context on first use. MuJoCo aborts the process if it renders without one."""
    _preload_triton()
    try:
        if _BACKEND in _DISABLED_VALUES:
            raise RuntimeError("no backend is installed, or MUJOCO_GL disables it")
        module_name = _BACKEND if _BACKEND in (*_HEADLESS_LIBRARIES, "cgl") else "glfw"
        # The size is that of the window's buffer, and each renderer has an offscreen buffer.
        context = importlib.import_module(f"mujoco.{module_name}").GLContext(1, 1)
        if module_name == "glfw" and not context._context:
            raise RuntimeError("GLFW cannot create a window")
        context.make_current()
    except Exception as error:
        raise InputError(
            f"Rendering MuJoCo needs OpenGL, which is unavailable with MUJOCO_GL={_BACKEND}. On "
            "Debian or Ubuntu, leave MUJOCO_GL unset and run: apt-get install libegl1 "
            f"libegl-mesa0 libgl1 libgl1-mesa-dri. Cause: {error}"
        ) from error
    return context
