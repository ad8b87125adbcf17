"""Options that several commands share."""

import re

from multibox.errors import ConfigError


def parse_size(text: str | None) -> tuple[int, int] | None:
    """`320` or `640x384` as `(width, height)`."""
    if text is None:
        return None
    match = re.fullmatch(r"\s*(\d+)\s*(?:[x×,*]\s*(\d+)\s*)?", text, flags=re.IGNORECASE)
    if not match:
        raise ConfigError(f"{text!r} is not a size. Write one side (320) or both (640x384).")
    return int(match[1]), int(match[2] or match[1])
