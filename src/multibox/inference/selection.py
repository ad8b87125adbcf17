"""Which engine runs a model."""

from pathlib import Path
from typing import TYPE_CHECKING

from multibox.inference.engine import Engine, EngineName, Precision

if TYPE_CHECKING:
    from multibox.models.model import Model


def start_engine(
    model: "str | Path | Model", device: str | None, engine: EngineName, precision: Precision
) -> Engine:
    import torch

    from multibox.inference.torch_engine import TorchEngine

    if isinstance(model, str | Path):
        from multibox.models.resolve import open_model

        model = open_model(model)
    return TorchEngine(model, torch.device(device or "cpu"))
