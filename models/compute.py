"""The environment in which networks run: the device, the number of threads and the random seed."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from threadpoolctl import threadpool_limits

from offnominal.models.errors import ConfigurationError

_GLOBAL_RNG_LOCK = threading.Lock()


def choose_device(name: str = "auto") -> torch.device:
    """Return the torch device called `name`.

    Args:
        name: `cpu`, `cuda`, `cuda:INDEX`, or `auto` for CUDA if it is available and the CPU otherwise.

    Raises:
        ConfigurationError: This machine has no such device.
    """
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    devices = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if name not in devices and f"{name}:0" not in devices:
        raise ConfigurationError(f"there is no device {name!r} on this machine; expected auto, {', '.join(devices)}")
    return torch.device(name)


def limit_to_one_thread() -> None:
    """Limit torch and the native thread pools to one thread, permanently.

    The arrays are small, so more threads gain little, and on a busy machine their spin-waiting makes the work
    30 times slower. OpenMP's limit is thread-local, so every thread that computes must call this.
    """
    torch.set_num_threads(1)
    threadpool_limits(1)


@contextmanager
def use_reproducible_compute() -> Iterator[None]:
    """Use one native thread and deterministic cuDNN kernels inside the block, then restore the previous settings."""
    thread_count = torch.get_num_threads()
    was_deterministic = torch.backends.cudnn.deterministic
    with threadpool_limits(1):
        torch.set_num_threads(1)
        torch.backends.cudnn.deterministic = True
        try:
            yield
        finally:
            torch.backends.cudnn.deterministic = was_deterministic
            torch.set_num_threads(thread_count)


@contextmanager
def fork_seeded_rng(seed: int) -> Iterator[None]:
    """Seed torch's global CPU generator, which initializes weights, with `seed`; restore its state after the block."""
    with _GLOBAL_RNG_LOCK, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
