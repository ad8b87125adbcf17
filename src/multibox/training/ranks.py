"""The processes of a run: one, or those that `torchrun` started."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from multibox.errors import ConfigError, MultiboxError

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        """Whether this is the one process that prints and writes."""
        return self.rank == 0

    def share(self, items: Any) -> Any:
        """This rank's part of a sequence."""
        return items[self.rank :: self.count]

    def sum(self, values: Tensor) -> Tensor:
        """Add up `values` over all ranks, in place."""
        if self.count > 1:
            distributed.all_reduce(values)
        return values

    def highest(self, *values: float) -> list[float]:
        """Each of `values` at its highest over all ranks."""
        if self.count == 1:
            return list(values)
        highest = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(highest, distributed.ReduceOp.MAX)
        return highest.tolist()

    def join(self, part: list[T]) -> list[T]:
        """The inverse of `share`: every rank's part, in the original order."""
        if self.count == 1:
            return part
        parts: list[Any] = [None] * self.count
        distributed.all_gather_object(parts, part)
        joined: list[Any] = [None] * sum(map(len, parts))
        for rank, each in enumerate(parts):
            joined[rank :: self.count] = each
        return joined

    def from_leader(self, work: Callable[[], T]) -> T:
        """Do `work` on the leading rank, and give its result, or its error, to all."""
        if self.count == 1:
            return work()
        outcome: list[Any] = [None]
        if self.leads:
            try:
                outcome[0] = work()
            except MultiboxError as error:
                outcome[0] = error
        distributed.broadcast_object_list(outcome)
        if isinstance(outcome[0], MultiboxError):
            raise outcome[0]
        return outcome[0]


@contextmanager
def joined_ranks(device: str | None) -> Iterator[Ranks]:
    """Choose the device and, under `torchrun`, join the other processes."""
    chosen = _choose_device(device)
    if chosen.type == "cuda":
        torch.cuda.set_device(chosen)
    joins = int(os.environ.get("WORLD_SIZE", 1)) > 1 and not distributed.is_initialized()
    if joins:
        distributed.init_process_group("cpu:gloo,cuda:nccl" if chosen.type == "cuda" else "gloo")
    if distributed.is_available() and distributed.is_initialized():
        yield Ranks(chosen, distributed.get_rank(), distributed.get_world_size())
    else:
        yield Ranks(chosen)
    if joins:
        distributed.destroy_process_group()


def _choose_device(name: str | None) -> torch.device:
    name = (name or ("cuda" if torch.cuda.is_available() else "cpu")).strip().lower()
    if name == "cuda":
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    present = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if name not in present:
        raise ConfigError(f"Cannot train on {name!r}. This machine has: {', '.join(present)}.")
    return torch.device(name)
