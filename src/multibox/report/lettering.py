"""Text as masks to paste. Rendering costs far more than pasting, so each is rendered once."""

import math
import unicodedata
from functools import lru_cache

from PIL import Image, ImageDraw, ImageFont

# Pillow's own font holds only ASCII. It finds these, where installed, in the system's font folders.
_SYSTEM_FONTS = (
    "DejaVuSans.ttf",
    "NotoSans-Regular.ttf",
    "LiberationSans-Regular.ttf",
    "NotoSansCJK-Regular.ttc",
    "wqy-microhei.ttc",
    "DroidSansFallbackFull.ttf",
    "FreeSerif.ttf",
    "Arial Unicode.ttf",
    "segoeui.ttf",
    "msyh.ttc",
    "malgun.ttf",
    "Nirmala.ttf",
)
_NEVER_A_CHARACTER = "\U0010ffff"

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont


def line_height(size: int) -> int:
    return round(size * 1.35)


@lru_cache(maxsize=2048)
def lettering(text: str, size: int) -> Image.Image:
    """One line of text as a grey mask, `line_height(size)` high, in a font that can show it."""
    text = unicodedata.normalize("NFC", " ".join(text.split()))
    font = _font_for(text, size)
    if font is None:
        # Empty boxes would make all names look alike; bare letters and code points do not.
        letters = (c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
        return lettering("".join(letters).encode("ascii", "backslashreplace").decode(), size)
    mask = Image.new("L", (max(1, math.ceil(font.getlength(text))), line_height(size)))
    ImageDraw.Draw(mask).text((0, size), text, fill=255, font=font, anchor="ls")
    return mask


def _font_for(text: str, size: int) -> Font | None:
    if text.isascii():
        return ImageFont.load_default(size)
    for name in _SYSTEM_FONTS:
        font = _system_font(name, size)
        if font is not None:
            missing = bytes(font.getmask(_NEVER_A_CHARACTER))
            if all(bytes(font.getmask(character)) != missing for character in set(text) - {" "}):
                return font
    return None


@lru_cache(maxsize=64)
def _system_font(name: str, size: int) -> ImageFont.FreeTypeFont | None:
    try:
        return ImageFont.truetype(name, size)
    except OSError:
        return None
