"""Replaying a function as a CUDA graph, which saves launching its thousand kernels one by one."""

import gc
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from multibox.console import warn

T = TypeVar("T")

_WARM_UP_CALLS = 3


class Replayed(Generic[T]):
    """`function` of a tuple of tensors, captured once for each set of shapes it meets.

    Every call takes effect exactly once: the first few run as they are, which lets cuDNN choose
    its kernels, and capturing records without running. The next call overwrites the result.
    """

    def __init__(self, function: Callable[[T], Tensor]) -> None:
        self._function = function
        self._graphs: dict[tuple, tuple[torch.cuda.CUDAGraph, T, Tensor]] = {}
        self._calls: Counter[tuple] = Counter()
        self._can_capture = True
        # The graphs never run at the same time, so they can share their working memory.
        self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()

    def __call__(self, argument: T) -> Tensor:
        shapes = tuple(each.shape for each in tree_leaves(argument))
        self._calls[shapes] += 1
        if self._calls[shapes] < _WARM_UP_CALLS or not self._can_capture:
            return self._run(argument)
        if self._calls[shapes] == _WARM_UP_CALLS:
            return self._rehearse(argument)
        if shapes not in self._graphs:
            self._graphs[shapes] = self._capture(argument)
        graph, inputs, result = self._graphs[shapes]
        for slot, value in zip(tree_leaves(inputs), tree_leaves(argument), strict=True):
            slot.copy_(value)
        graph.replay()
        return result

    def _run(self, argument: T) -> Tensor:
        self._stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self._stream):
                return self._function(argument)
        finally:
            torch.cuda.current_stream().wait_stream(self._stream)

    def _rehearse(self, argument: T) -> Tensor:
        """Some backbones wait for the GPU. That fails a capture, and torch does not recover."""
        with _noting_waits() as notes:
            result = self._run(argument)
        if any("called a synchronizing" in str(each.message) for each in notes):
            self._can_capture = False
            warn("This network cannot be replayed as a CUDA graph, so it will train more slowly.")
        return result

    def _capture(self, argument: T) -> tuple[torch.cuda.CUDAGraph, T, Tensor]:
        # An old graph that was collected in the middle of the capture would spoil it.
        gc.collect()
        graph, inputs = torch.cuda.CUDAGraph(), tree_map(torch.clone, argument)
        # Other threads go on pinning memory for the next batches meanwhile.
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            return graph, inputs, self._function(inputs)


@contextmanager
def _noting_waits() -> Iterator[list[warnings.WarningMessage]]:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as notes:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield notes
        finally:
            torch.cuda.set_sync_debug_mode(before)
