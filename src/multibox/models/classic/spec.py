"""The shape of the published networks, as stored in a spec."""

from dataclasses import dataclass
from typing import Literal

from multibox.settings import Settings


@dataclass(frozen=True, kw_only=True)
class Classic(Settings):
    kind: Literal["classic"] = "classic"
