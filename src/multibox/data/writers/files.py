"""Safe names for written images. Nothing that an annotation says can lead out of the folder."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from multibox.data.dataset import Dataset, Sample
from multibox.data.finder import image_key
from multibox.data.images import IMAGE_SUFFIXES
from multibox.data.samples import StoredImage
from multibox.data.tree import stem_of, suffix_of

_MAX_STEM_BYTES = 200


class Output:
    """A data set to be written, each image with a file name that no other split's shares."""

    def __init__(self, dataset: Dataset, folder: Path) -> None:
        self.dataset, self.folder = dataset, folder
        self._uses: dict[str, int] = {}
        self.names = {
            split: [self._new_name(image) for image in samples.images]
            for split, samples in dataset.splits.items()
        }

    def samples(self, split: str) -> Iterator[tuple[str, Sample]]:
        return zip(self.names[split], self.dataset.splits[split], strict=True)

    def subfolder(self, path: str) -> Path:
        folder = self.folder / path
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def copy_images(self, split: str, path: str) -> None:
        """Byte for byte: an image is never encoded again."""
        folder = self.subfolder(path)
        for name, image in zip(self.names[split], self.dataset.splits[split].images, strict=True):
            if image.location.key is None:
                shutil.copyfile(image.location.path, folder / name)
            else:
                (folder / name).write_bytes(image.location.read_bytes())

    def count(self, flag: str) -> int:
        return sum(int(samples.objects[flag].sum()) for samples in self.dataset.splits.values())

    def _new_name(self, image: StoredImage) -> str:
        name = image.location.name
        if suffix_of(name) not in IMAGE_SUFFIXES:
            name += ".jpg"
        stem = "".join(
            c if c.isprintable() and c not in '<>:"/\\|?*' else "_" for c in stem_of(name)
        )
        stem = stem.encode()[:_MAX_STEM_BYTES].decode(errors="ignore").lstrip(". #").rstrip()
        stem, suffix = stem or "image", name[name.rfind(".") :]
        name = stem + suffix
        first = image_key(name)
        while image_key(name) in self._uses:
            self._uses[first] += 1
            name = f"{stem}_{self._uses[first]}{suffix}"
        self._uses[image_key(name)] = 1
        return name


def write_lines(path: Path, lines: list[str]) -> None:
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())
