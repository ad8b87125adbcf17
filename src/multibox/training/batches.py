"""The batch of each step: a function of the seed and the step's number, and of nothing else.

So a resumed run needs no data position, and any number of ranks see the same global batches.
"""

from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from itertools import count
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils._pytree import tree_map

from multibox.augment.dice import dice_per_image
from multibox.augment.pipeline import Images
from multibox.ssd.targets import Targets
from multibox.training.cache import ImageCache, useful_size
from multibox.training.ranks import Ranks
from multibox.training.recipe import Recipe
from multibox.training.views import Views

_SHARE_OF_FREE_GPU_MEMORY = 0.3
_PREFETCH_BYTES = 2**29


class Batch(NamedTuple):
    images: Images
    targets: Targets
    dice: Tensor


class Batches:
    """This rank's part of every step.

    Args:
        resident: Keep every image on the device once it is read. Unset, if a GPU has the room.
    """

    def __init__(
        self,
        views: Views,
        recipe: Recipe,
        input_size: tuple[int, int],
        ranks: Ranks,
        *,
        resident: bool | None = None,
    ) -> None:
        self._views, self._recipe, self._ranks = views, recipe, ranks
        self._cache = ImageCache(views, useful_size(recipe.augmentation, input_size))
        self._slot = (3, *self._cache.extents.max(axis=0).tolist())
        self._on_gpu = ranks.device.type == "cuda"
        if resident is None and self._on_gpu:
            room = _SHARE_OF_FREE_GPU_MEMORY * torch.cuda.mem_get_info(ranks.device)[0]
            resident = bool(len(views) * np.prod(self._slot) < room)
        shape = (len(views), *self._slot)
        self._store = (
            torch.empty(shape, dtype=torch.uint8, device=ranks.device) if resident else None
        )
        self._stored = np.zeros(len(views), bool)

    def indices(self, step: int) -> list[int]:
        """The views of a step, over all ranks. Epochs run into each other, so no batch is short."""
        size, total = self._recipe.batch * self._recipe.accumulate, len(self._views)
        places = [divmod(place, total) for place in range(step * size, (step + 1) * size)]
        if not self._recipe.shuffle:
            return [place for _, place in places]
        return [int(_order(self._recipe.seed, epoch, total)[place]) for epoch, place in places]

    def image_names(self, step: int) -> list[str]:
        return [self._views.sample(index).name for index in self.indices(step)]

    def starting_at(self, step: int) -> Generator[Batch, None, None]:
        """Batches without end, each prepared while earlier ones train."""
        batch_bytes = int(np.prod(self._slot)) * self._recipe.batch * self._recipe.accumulate
        # A CPU that trains has no cores to spare, and a GPU needs many to keep up with it.
        workers = min(max(1, _PREFETCH_BYTES // batch_bytes), 8 if self._on_gpu else 1)
        pending: deque[Future[tuple[Batch, Tensor, Tensor]]] = deque()
        with ThreadPoolExecutor(workers, thread_name_prefix="multibox-batches") as pool:
            for ahead in count(step):
                pending.append(pool.submit(self._gather, ahead))
                if len(pending) > workers:
                    yield self._upload(*pending.popleft().result())

    def _gather(self, step: int) -> tuple[Batch, Tensor, Tensor]:
        """A batch on the host, its views, and those among them whose pixels it holds."""
        everyone = self.indices(step)
        shape = (len(everyone), dice_per_image(self._recipe.augmentation))
        dice = np.random.default_rng([self._recipe.seed, 1, step]).random(shape, np.float32)
        mine = list(self._ranks.share(everyone))
        absent = [index for index in mine if not self._stored[index]]
        slots = torch.empty(len(absent), *self._slot, dtype=torch.uint8, pin_memory=self._on_gpu)
        for slot, index in zip(slots.numpy(), absent, strict=True):
            pixels = self._cache.read(index)
            slot[:, : pixels.shape[1], : pixels.shape[2]] = pixels
        extents, sizes = self._cache.extents[mine], self._views.sizes[mine]
        batch = Batch(
            Images(
                slots, *(torch.from_numpy(each.astype(np.float32)) for each in (extents, sizes))
            ),
            # Each padded size costs a GPU one more captured graph.
            self._views.targets(mine, round_up=self._on_gpu),
            torch.from_numpy(np.array(self._ranks.share(dice))),
        )
        gathered = batch, torch.tensor(mine), torch.tensor(absent, dtype=torch.int64)
        # An upload from ordinary memory can wait for the GPU to finish the step before.
        return tree_map(Tensor.pin_memory, gathered) if self._on_gpu else gathered

    def _upload(self, batch: Batch, views: Tensor, absent: Tensor) -> Batch:
        def move(tensor: Tensor) -> Tensor:
            return tensor.to(self._ranks.device, non_blocking=self._on_gpu)

        slots, extents, sizes = map(move, batch.images)
        if self._store is not None:
            self._store[move(absent)] = slots
            self._stored[absent.numpy()] = True
            slots = self._store[move(views)]
        images = Images(slots.transpose(2, 3), extents, sizes)
        return Batch(images, Targets(*map(move, batch.targets)), move(batch.dice))


@lru_cache(maxsize=4)
def _order(seed: int, epoch: int, total: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, 0, epoch]).permutation(total)
