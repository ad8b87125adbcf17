"""The folder of drawn copies. No file in it is ever replaced."""

import io
from collections import Counter
from pathlib import Path

from PIL import Image

from multibox.errors import ConfigError

_JPEG = {"format": "JPEG", "quality": 92, "subsampling": 0}
_ENCODINGS: dict[str, dict] = {
    ".jpg": _JPEG,
    ".jpeg": _JPEG,
    ".png": {"format": "PNG", "compress_level": 1},
    ".webp": {"format": "WEBP", "quality": 92, "method": 0},
    ".bmp": {"format": "BMP"},
    ".tif": {"format": "TIFF"},
    ".tiff": {"format": "TIFF"},
}


def encode_image(image: Image.Image, name: Path) -> tuple[Path, bytes]:
    """The file's name and content. It keeps a common format; any other becomes PNG."""
    if name.suffix.lower() not in _ENCODINGS:
        name = name.with_name(name.name + ".png")
    content = io.BytesIO()
    image.save(content, **_ENCODINGS[name.suffix.lower()])
    return name, content.getvalue()


class Copies:
    def __init__(self, folder: Path) -> None:
        if folder.exists() and not folder.is_dir():
            raise ConfigError(f"{folder} is a file. Give a folder for the drawn copies.")
        self.folder = folder
        self._clashes: Counter[Path] = Counter()

    def claim(self, name: Path) -> Path:
        """Create an empty file called `name` or, if that is taken, `name-2`, `name-3` and so on."""
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        while True:
            number = f"-{self._clashes[name] + 1}" if self._clashes[name] else ""
            path = self.folder / name.with_stem(name.stem + number)
            try:
                path.touch(exist_ok=False)
            except FileExistsError:
                self._clashes[name] += 1
            else:
                return path

    def write(self, name: Path, content: bytes) -> Path:
        path = self.claim(name)
        try:
            path.write_bytes(content)
        except BaseException:
            path.unlink()
            raise
        return path
