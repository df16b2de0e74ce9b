"""A TensorBoard writer that handles resumed runs and write errors, such as a full disk."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter


@contextmanager
def open_event_writer(directory: Path, first_step: int | None = 0) -> Iterator[SummaryWriter]:
    """Yield a writer. TensorBoard purges existing events in `directory` from `first_step` on.

    A failed write raises in the calling thread, so the writer thread's duplicate traceback is
    suppressed.
    """
    previous_hook = threading.excepthook

    def handle_thread_error(error: threading.ExceptHookArgs) -> None:
        is_writer_thread = type(error.thread).__module__.startswith("tensorboard.")
        if not (is_writer_thread and isinstance(error.exc_value, OSError)):
            previous_hook(error)

    threading.excepthook = handle_thread_error
    try:
        with SummaryWriter(directory, purge_step=first_step) as writer:
            yield writer
    finally:
        threading.excepthook = previous_hook
