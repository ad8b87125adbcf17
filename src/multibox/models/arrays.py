"""A network's weights as NumPy arrays, which can be read and written without importing torch."""

from typing import TYPE_CHECKING

import numpy as np

from multibox.models.spec import ModelSpec

if TYPE_CHECKING:
    from multibox.models.model import Model

Arrays = dict[str, np.ndarray]
"""Under the keys of the network's state dict."""


def to_arrays(model: "Model") -> Arrays:
    return {
        # NumPy has no bfloat16.
        key: (each.float() if each.is_floating_point() else each).cpu().numpy()
        for key, each in model.network.state_dict().items()
    }


def load_arrays(model: "Model", arrays: Arrays, *, partly: bool = False) -> None:
    import torch

    tensors = {key: torch.from_numpy(each) for key, each in arrays.items()}
    model.network.load_state_dict(tensors, strict=not partly)


def to_model(spec: ModelSpec, arrays: Arrays) -> "Model":
    """In eval mode."""
    from multibox.models.model import Model

    model = Model(spec)
    load_arrays(model, arrays)
    return model.eval()
