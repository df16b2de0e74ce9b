"""Selection of the torch device, compute precision and thread count."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache

import torch

from epls.utility.parallel.cores import get_thread_limit
from epls.utility.runtime.errors import InputError


def choose_device(name: str) -> torch.device:
    """Return the device called `name`, or raise `InputError` if it is a GPU that cannot be used."""
    device = torch.device(name)
    if device.type == "cuda":
        if (device.index or 0) >= torch.cuda.device_count():
            raise InputError(
                f'device is "{name}", but PyTorch finds no such GPU. Use "auto" or "cpu".'
            )
        if cause := _find_kernel_error(device):
            raise InputError(f'PyTorch cannot use the device "{name}". Use "cpu". Cause: {cause}')
    enable_determinism(device)
    return device


def enable_determinism(device: torch.device) -> None:
    """Select deterministic convolutions. Each process that computes on `device` must call this."""
    if device.type == "cuda":
        torch.backends.cudnn.deterministic = True


def _find_kernel_error(device: torch.device) -> str | None:
    """Return why a small product fails on `device`, as it does on an unsupported architecture."""
    try:
        matrix = torch.ones(2, 2, device=device)
        (matrix @ matrix).cpu()
    except RuntimeError as error:
        return str(error).partition("\n")[0]
    return None


@cache
def select_compute_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 on a CPU that supports it natively, else float32.

    Emulation is far slower. A GPU's time goes into launching kernels, and casts would add more.
    """
    # The PyTorch build or an environment variable may disable instructions that the CPU has.
    is_native = (
        device.type == "cpu"
        and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and torch.backends.mkldnn.is_available()
    )
    return torch.bfloat16 if is_native else torch.float32


def is_avx2_cpu(device: torch.device) -> bool:
    """Return whether `device` is a CPU whose widest instructions are AVX2."""
    return device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX2"


def use_mixed_precision(device: torch.device) -> AbstractContextManager[object]:
    """Return a bfloat16 autocast context, if that is the compute dtype of `device`."""
    is_bfloat16 = select_compute_dtype(device) == torch.bfloat16
    return torch.autocast(device.type, torch.bfloat16) if is_bfloat16 else nullcontext()


def use_one_thread() -> AbstractContextManager[None]:
    """Limit torch to one thread, and restore the thread count on exit.

    The small matrix products in planning do not benefit from threads, and the thread count can
    change floating-point rounding.
    """
    return _use_thread_count(1)


def limit_threads_to_quota() -> AbstractContextManager[None]:
    """Limit torch's threads to the cgroup's CPU quota, and restore the thread count on exit."""
    thread_count = torch.get_num_threads()
    return _use_thread_count(min(get_thread_limit() or thread_count, thread_count))


@contextmanager
def _use_thread_count(thread_count: int) -> Iterator[None]:
    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)
