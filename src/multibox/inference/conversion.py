"""A torch model as pieces of ONNX, from which the CPU engines and every export are assembled."""

import copy
import io
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from multibox.errors import ModelError
from multibox.inference import runtimes
from multibox.inference.builder import OPSET
from multibox.inference.fitting import Floats
from multibox.models.model import Model
from multibox.models.network import Network
from multibox.models.spec import ModelSpec
from multibox.ssd.coding import decode
from multibox.ssd.priors import Priors
from multibox.ssd.settings import BoxCoding


@dataclass(frozen=True)
class Converted:
    spec: ModelSpec
    model: Model
    """A copy of the source, in eval mode on the CPU: the reference for all checks."""
    network: onnx.ModelProto
    """Normalised `[B, c, H, W]` to offsets `[B, 4P]` and logits `[B, PC]`, BatchNorm folded."""
    decoder: onnx.ModelProto
    """`ssd.coding.decode`: offsets `[B, N, 4]`, prior boxes and variances `[N, 4]` to boxes."""
    priors: Priors
    color_matrix: Floats
    color_bias: Floats
    """`Model.normalize` is `color_matrix [c, 3] @ rgb + color_bias [c]`."""
    precision: str = "float32"

    @property
    def prior_count(self) -> int:
        return len(self.priors.boxes)


def convert(source: Model) -> Converted:
    model = copy.deepcopy(source).cpu().eval().requires_grad_(False)
    spec, (width, height) = model.spec, model.spec.input_size
    priors = model.priors()
    blob = model.normalize(torch.zeros(1, 3, height, width))
    sample = (torch.zeros(2, 3, 4), torch.ones(3, 4), torch.ones(3, 4))
    # Normalisation is affine, so black and the three primaries tell all there is to know of it.
    colors = model.normalize(256 * torch.eye(4)[:, 1:, None, None]).flatten(1)
    return Converted(
        spec=spec,
        model=model,
        network=trace(_Flattened(model.network), (blob,), [{0: "B"}], spec.name),
        decoder=trace(
            _Decoder(spec.coding), sample, [{0: "B", 1: "N"}, {0: "N"}, {0: "N"}], spec.name
        ),
        priors=priors,
        color_matrix=((colors[1:] - colors[0]).T / 256).numpy(),
        color_bias=colors[0].numpy(),
    )


class _Flattened(nn.Module):
    """Stops short of `Network.forward`'s reshape, whose shape arithmetic OpenCV cannot follow."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return tuple(
            torch.cat([_guard(each).permute(0, 2, 3, 1).flatten(1) for each in maps], dim=1)
            for maps in self.network.maps(images)
        )


def _guard(prediction: Tensor) -> Tensor:
    """Changes no sane value. OpenVINO runs what follows the last convolution in float32, and by
    fusing this into it keeps the predictions from being rounded to bfloat16's 8 bits."""
    return prediction.clamp(-6e4, 6e4)


class _Decoder(nn.Module):
    def __init__(self, coding: BoxCoding) -> None:
        super().__init__()
        self.coding = coding

    def forward(self, offsets: Tensor, boxes: Tensor, variances: Tensor) -> Tensor:
        return decode(offsets, Priors(boxes, variances), self.coding)


def trace(
    module: nn.Module, sample: tuple[Tensor, ...], free_axes: list[dict[int, str]], name: str
) -> onnx.ModelProto:
    """`module` as ONNX with its constants folded. Its inputs are named by their positions."""
    names = [f"input_{index}" for index in range(len(sample))]
    shared: dict = {"input_names": names, "opset_version": OPSET, "verbose": False}
    with warnings.catch_warnings(action="ignore"):
        try:
            # Tracing is some twenty times quicker than torch.export, which knows more operators.
            stream: Any = io.BytesIO()
            axes = dict(zip(names, free_axes, strict=True))
            torch.onnx.export(
                module.eval(), sample, stream, dynamo=False, dynamic_axes=axes, **shared
            )
            return fold_constants(stream.getvalue())
        except Exception:
            try:
                # torch.export takes an axis of length 1 to be fixed.
                doubled = tuple(
                    torch.cat([each] * 2) if len(each) == 1 else each for each in sample
                )
                program = torch.onnx.export(module, doubled, dynamic_shapes=free_axes, **shared)
                assert program is not None
                return fold_constants(program.model_proto.SerializeToString())
            except Exception as error:
                raise ModelError(
                    f"{name} cannot be converted to ONNX ({str(error).strip().splitlines()[0]}). "
                    "Another backbone can."
                ) from None


def fold_constants(model: bytes) -> onnx.ModelProto:
    """Compute what is constant, and merge scales and BatchNorm into convolutions."""
    options = runtimes.session_options(threads=1)
    # This level yields standard operators only.
    options.graph_optimization_level = (
        runtimes.onnxruntime().GraphOptimizationLevel.ORT_ENABLE_BASIC
    )
    options.add_session_config_entry("session.disable_prepacking", "1")
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "folded.onnx"))
        runtimes.start_session(model, options)
        return onnx.load_model_from_string(Path(options.optimized_model_filepath).read_bytes())
