"""What a run asks of its process: memory, threads, kernels and a chance to save first."""

import ctypes
import platform
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.backends import cudnn

from multibox.cores import usable_cores

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Stop glibc from handing each large tensor back to the system.

    Otherwise every step faults all its pages in again, which takes a third of its time on a CPU.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:
        libc.mallopt(_M_MMAP_MAX, 65_536)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**26)
        libc.malloc_trim(0)


@contextmanager
def within_usable_cores() -> Iterator[None]:
    """In a container torch counts the host's cores, and its spare threads stall the others."""
    before = torch.get_num_threads()
    torch.set_num_threads(min(before, usable_cores()))
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def tuning_convolutions(enabled: bool) -> Iterator[None]:
    """Let cuDNN time its kernels, which takes seconds for each new shape and in each new thread.

    So it suits the step, and not validation, whose threads are new every time.
    """
    before, cudnn.benchmark = cudnn.benchmark, enabled
    try:
        yield
    finally:
        cudnn.benchmark = before


@contextmanager
def deferring_signals() -> Iterator[list[int]]:
    """Yield a list that Ctrl-C and SIGTERM are put in. A second Ctrl-C acts at once."""
    received: list[int] = []

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    may_handle = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if may_handle else ()
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
