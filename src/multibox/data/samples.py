"""One labelled image, and many of them held as columns."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from multibox.data.images import read_image
from multibox.errors import ImageError

OBJECT = np.dtype(
    [
        ("image", np.int32),
        ("label", np.int32),
        ("box", np.float32, 4),
        ("area", np.float32),
        ("difficult", np.bool_),
        ("crowd", np.bool_),
    ],
    align=True,
)


class Location(NamedTuple):
    """Where an image's bytes are: a file, or a record of an LMDB."""

    path: str
    key: bytes | None = None

    def __str__(self) -> str:
        return self.path if self.key is None else f"{self.path}:{self.key.decode(errors='replace')}"

    @property
    def name(self) -> str:
        """The file name, without folders or the index that starts an LMDB key."""
        if self.key is None:
            return self.path.rpartition("/")[2]
        key = self.key.decode(errors="replace")
        return (key.partition("_")[2] or key).rpartition("/")[2]

    def read_bytes(self) -> bytes:
        if self.key is not None:
            from multibox.data.records import read_encoded

            return read_encoded(self.path, self.key)
        try:
            with open(self.path, "rb", buffering=0) as file:  # noqa: PTH123
                return file.readall()
        except OSError as error:
            raise ImageError(f"{self.path} cannot be opened: {error.strerror}.") from None


class StoredImage(NamedTuple):
    location: Location
    size: tuple[int, int]
    """Width and height, upright."""
    digest: str
    """A hash of its bytes."""
    id: int | str | None = None
    """Its id in a COCO file."""


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    """An image and its `G` objects. With none, it is a background image."""

    name: str
    """The image's file name."""
    size: tuple[int, int]
    """Width and height, upright."""
    boxes: NDArray[np.float32]
    """`[G, 4]` pixel xyxy: inside the upright image, and never without area."""
    labels: NDArray[np.int64]
    """`[G]` indices into the data set's classes."""
    difficult: NDArray[np.bool_]
    crowd: NDArray[np.bool_]
    areas: NDArray[np.float32] | None = None
    """`[G]`: the area that a COCO file states, which is the mask's, or else the box's."""
    image: StoredImage | None = None
    """Unset in a sample that was made only to be scored."""

    @property
    def fingerprint(self) -> str:
        """Changes when the image does, but not when it is moved or its labels change."""
        return self._stored().digest

    def read(self, min_size: tuple[int, int] | None = None) -> NDArray[np.uint8]:
        """Upright RGB `[h, w, 3]`. With `min_size`, a JPEG may come reduced, but not below it."""
        location = self._stored().location
        return read_image(location.read_bytes(), min_size=min_size, name=str(location)).pixels

    def _stored(self) -> StoredImage:
        if self.image is None:
            raise ImageError(f"The sample {self.name} was made without an image.")
        return self.image


class Samples(Sequence[Sample]):
    """A split. All its objects share one array, and a `Sample` is made when it is asked for."""

    def __init__(self, images: list[StoredImage], objects: np.ndarray) -> None:
        """`objects` are rows of `OBJECT`, in the order of the images that they index."""
        self.images = images
        self.objects = objects
        self._starts = np.searchsorted(objects["image"], np.arange(len(images) + 1))

    @property
    def counts(self) -> NDArray[np.int64]:
        """The number of objects in each image."""
        return np.diff(self._starts)

    @property
    def sizes(self) -> NDArray[np.int64]:
        """`[images, 2]`: widths and heights."""
        return np.array([image.size for image in self.images], np.int64).reshape(-1, 2)

    def take(self, indices: Iterable[int]) -> "Samples":
        """The samples at these positions, in this order."""
        chosen = np.fromiter(indices, np.int64)
        counts = self.counts[chosen]
        shifts = np.repeat(self._starts[chosen] - (counts.cumsum() - counts), counts)
        objects = self.objects.take(np.arange(len(shifts)) + shifts)
        objects["image"] = np.repeat(np.arange(len(chosen)), counts)
        return Samples([self.images[index] for index in chosen.tolist()], objects)

    def __len__(self) -> int:
        return len(self.images)

    def __iter__(self) -> Iterator[Sample]:
        return map(self._sample, range(len(self)))

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> "Samples": ...
    def __getitem__(self, index: int | slice) -> "Sample | Samples":
        positions = range(len(self))
        if isinstance(index, slice):
            return self.take(positions[index])
        return self._sample(positions[index])

    def _sample(self, index: int) -> Sample:
        image = self.images[index]
        rows = self.objects[self._starts[index] : self._starts[index + 1]]
        return Sample(
            name=image.location.name,
            size=image.size,
            boxes=rows["box"].copy(),
            labels=rows["label"].astype(np.int64),
            difficult=rows["difficult"].copy(),
            crowd=rows["crowd"].copy(),
            areas=rows["area"].copy(),
            image=image,
        )
