"""A network as a list of layers, as stored in a spec."""

from dataclasses import dataclass
from typing import Literal

from multibox.settings import Settings


@dataclass(frozen=True, kw_only=True)
class LayerGraph(Settings):
    kind: Literal["graph"] = "graph"
