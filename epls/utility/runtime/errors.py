"""Expected error types, and the exit status of each."""

import _thread
import errno
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

logger = logging.getLogger(__name__)

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

_SIGTERM_REPEAT_SECONDS = 0.5
_PATH_ERRNOS = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.EACCES, errno.EROFS)


class InputError(ValueError):
    """Invalid user input. The command prints the message without a traceback, and exits with 2."""


class CorruptFileError(InputError):
    """A stored file is truncated or corrupt. The message names it and the recovery step."""

    def __init__(self, path: Path, cause: object, recovery: str) -> None:
        super().__init__(path, str(cause), recovery)
        self.path, self.cause, self.recovery = path, cause, recovery

    def __str__(self) -> str:
        return f"{self.path} is damaged ({self.cause}). {self.recovery}"


class RunError(RuntimeError):
    """A runtime failure with a known cause other than input: no traceback, and exit status 1."""


class TerminationRequest(KeyboardInterrupt):
    """Raised on SIGTERM, so that the run unwinds as it does on Ctrl-C."""


@contextmanager
def prefix_input_errors(prefix: str) -> Iterator[None]:
    """Raise an `InputError` of the block again, with `prefix` before its message."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{prefix} {error}") from error


@contextmanager
def warn_on_failure(message: str) -> Iterator[None]:
    """Log the failure of an optional output after `message`, so that the run still ends."""
    try:
        yield
    except Exception as error:
        logger.warning(f"{message}: {type(error).__name__}: {error}")


@contextmanager
def preserve_signal_handlers() -> Iterator[None]:
    """Restore the handlers of SIGINT and SIGTERM on exit, after a library has replaced them."""
    handlers = {signal_number: signal.getsignal(signal_number) for signal_number in STOP_SIGNALS}
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            for signal_number, handler in handlers.items():
                signal.signal(signal_number, signal.SIG_DFL if handler is None else handler)


@contextmanager
def _repeat_lost_interrupts() -> Iterator[None]:
    """Python discards a Ctrl-C that arrives in a C callback, as in Numba's compiler. Resend it."""
    original_hook = sys.unraisablehook

    def handle_unraisable(details: Any) -> None:
        if isinstance(details.exc_value, TerminationRequest):
            pass  # `_raise_on_sigterm` repeats it
        elif isinstance(details.exc_value, KeyboardInterrupt):
            threading.Timer(0.01, _thread.interrupt_main).start()  # after the callback returns
        else:
            original_hook(details)

    sys.unraisablehook = handle_unraisable
    try:
        yield
    finally:
        sys.unraisablehook = original_hook


@contextmanager
def _raise_on_sigterm() -> Iterator[None]:
    """Raise `TerminationRequest` on SIGTERM, and repeat it until the block exits.

    A C callback or a bare `except` may discard the exception. It is not repeated while it is being
    handled, so that a second SIGTERM, as `timeout` sends, does not abort the cleanup.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    owner_pid, has_exited = os.getpid(), threading.Event()
    is_requested = False

    def repeat_signal() -> None:
        while not has_exited.wait(_SIGTERM_REPEAT_SECONDS):
            _thread.interrupt_main(signal.SIGTERM)

    repeat_thread = threading.Thread(target=repeat_signal, daemon=True)

    def handle_sigterm(*_: object) -> None:
        nonlocal is_requested
        if os.getpid() != owner_pid:  # a forked child inherits the handler
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)
        if has_exited.is_set():
            return
        if not is_requested:
            is_requested = True
            repeat_thread.start()
        elif sys.exception() is not None:
            return
        raise TerminationRequest

    previous_handler = signal.signal(signal.SIGTERM, handle_sigterm)
    try:
        yield
    except BaseException as error:
        if is_requested:  # a library may convert the exception, or fail because its process died
            raise TerminationRequest from error
        raise
    finally:
        has_exited.set()
        if is_requested:
            repeat_thread.join()
        signal.signal(signal.SIGTERM, previous_handler or signal.SIG_DFL)


def run_with_exit_status(function: Callable[[], None]) -> int:
    """Call `function` and return the exit status.

    An expected error is logged as one message. Any other exception is a bug, and propagates.
    """
    try:
        with _repeat_lost_interrupts(), _raise_on_sigterm():
            function()
    except InputError as error:
        status, message = 2, f"Error: {error}"
    except RunError as error:
        status, message = 1, f"Error: {error}"
    except MemoryError as error:
        status, message = 1, f"Error: out of memory. {error} Lower the sizes or the core count."
    except SystemExit as error:
        raise RuntimeError(f"The run was aborted by sys.exit({error.code!r}).") from error
    except TerminationRequest:
        status, message = 143, "Stopped by SIGTERM. Run the same command again to resume."
    except KeyboardInterrupt:
        status, message = 130, "Interrupted. Run the same command again to resume."
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            hint = "The disk is full. Free some space, then run the same command to resume."
            status, message = 1, f"Error: cannot write {error.filename or 'the results'}. {hint}"
        elif error.filename:
            is_path_error = error.errno in _PATH_ERRNOS
            status, message = 1 + is_path_error, f"Error: {error.filename}: {error.strerror}."
        else:
            raise
    else:
        return 0
    logger.error(message)
    return status
