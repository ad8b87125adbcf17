"""Replaying a function as a CUDA graph, which saves launching its thousand kernels one by one."""

from collections import Counter
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

T = TypeVar("T")

_WARM_UP_CALLS = 3


def replayed(function: Callable[[T], Tensor]) -> Callable[[T], Tensor]:
    """`function` of a tuple of tensors, captured once for each set of shapes it meets.

    Every call takes effect exactly once: the first few run as they are, which lets cuDNN choose
    its kernels, and capturing records without running.
    """
    graphs: dict[tuple, tuple[torch.cuda.CUDAGraph, T, Tensor]] = {}
    calls: Counter[tuple] = Counter()
    # The graphs never run at the same time, so they can share their working memory.
    pool, stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()

    def call(argument: T) -> Tensor:
        shapes = tuple(each.shape for each in tree_leaves(argument))
        calls[shapes] += 1
        if calls[shapes] <= _WARM_UP_CALLS:
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                result = function(argument)
            torch.cuda.current_stream().wait_stream(stream)
            return result
        if shapes not in graphs:
            graph, inputs = torch.cuda.CUDAGraph(), tree_map(torch.clone, argument)
            # Other threads go on pinning memory for the next batches meanwhile.
            with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
                graphs[shapes] = (graph, inputs, function(inputs))
        graph, inputs, result = graphs[shapes]
        for slot, value in zip(tree_leaves(inputs), tree_leaves(argument), strict=True):
            slot.copy_(value)
        graph.replay()
        return result

    return call
