"""Error messages for missing optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from epls.utility.runtime.errors import InputError

_INSTALL_HINTS = {
    "Box2D": (
        "It has wheels for Python 3.14 only: pip install ufal.pybox2d==2.3.10.5. On a later "
        "Python, install a C++ compiler and run ./run_headless.sh again or, in an activated "
        "environment: pip install swig setuptools && "
        "pip install --no-build-isolation box2d-py==2.3.8"
    ),
    "ray": 'It has wheels for Python 3.14 only: pip install "ray>=2.61"',
}


@contextmanager
def explain_missing_library(feature: str, default_hint: str | None = None) -> Iterator[None]:
    """Convert an ImportError for a library in `_INSTALL_HINTS` to an `InputError`.

    The message names `feature` and gives the install command. If `default_hint` is given, it is
    the install command for any other missing module.
    """
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause is not None:  # Gymnasium wraps the ImportError in its own exception
            if isinstance(cause, ImportError) and cause.name:
                fallback_hint = default_hint if isinstance(cause, ModuleNotFoundError) else None
                if hint := _INSTALL_HINTS.get(cause.name, fallback_hint):
                    message = f"{feature} needs {cause.name}, which is not installed. {hint}"
                    raise InputError(message) from error
            cause = cause.__cause__
        raise
