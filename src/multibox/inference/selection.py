"""Which engine runs a model. torch is imported only where the answer needs it."""

import ctypes
import hashlib
import platform
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, get_args

from multibox.console import warn
from multibox.errors import ConfigError, ModelError
from multibox.inference import runtimes
from multibox.inference.cache import Entry, cached
from multibox.inference.cpu_engine import start_converted
from multibox.inference.engine import Engine, EngineName, Precision
from multibox.inference.onnx_file import is_onnx, start_export
from multibox.models.file import read_spec, spec_to_json
from multibox.models.ports.published import PUBLISHED
from multibox.settings import require

if TYPE_CHECKING:
    from multibox.models.model import Model

ModelLike: TypeAlias = "str | Path | Model"


class ConversionError(ModelError):
    """A sound model that the CPU runtimes cannot take."""


class _Renewed(Exception):
    """Training replaced the file after it was hashed: the cache would pair the wrong weights."""


def start_engine(
    model: ModelLike, device: str | None, engine: EngineName, precision: Precision
) -> Engine:
    for name, value, kind in (("engine", engine, EngineName), ("precision", precision, Precision)):
        choices = get_args(kind)
        require(
            value in choices, f"There is no {name} {value!r}. Choose from {', '.join(choices)}."
        )
    device = None if device in (None, "auto") else str(device)
    if is_onnx(model):
        require(
            device in (None, "cpu")
            and engine in ("auto", "onnxruntime")
            and precision in ("auto", "float32"),
            f"{model} is an export, and runs as it is on ONNX Runtime on the CPU. For another "
            "device, engine or precision, load the .safetensors file that it came from.",
        )
        return start_export(str(model))
    if engine in ("openvino", "onnxruntime"):
        require(device in (None, "cpu"), f'{engine} runs on the CPU. For {device}, use "torch".')
        return _start_converted(model, engine, precision)
    device = device or ("cuda" if _has_cuda() else "cpu")
    if engine == "auto" and device == "cpu" and not _changes_size(model):
        # OpenVINO is the quicker on x86-64, where it also has bfloat16.
        is_x86 = platform.machine().lower() in ("x86_64", "amd64")
        try:
            return _start_converted(model, "openvino" if is_x86 else "onnxruntime", precision)
        except ConversionError as error:
            warn(f"{error} Running it in torch, which is slower.")
    return _start_torch(open_source(model), device, precision)


def convert_ahead(model: ModelLike) -> None:
    """Spare a later process the conversion, of which importing torch is the larger part."""
    if not _has_cuda() and not _changes_size(model):
        start_engine(model, "cpu", "auto", "auto")


def open_source(model: ModelLike) -> "Model":
    if not isinstance(model, str | Path):
        return model
    from multibox.models.resolve import open_model

    return open_model(model)


def _start_converted(model: ModelLike, runtime: str, precision: Precision) -> Engine:
    require(
        precision in ("auto", "float32") or (precision, runtime) == ("bfloat16", "openvino"),
        f"{runtime} cannot run in {precision}. Use auto or float32.",
    )
    require(
        not _changes_size(model),
        f'This model resizes to "cover", so its input size varies, which {runtime} is not set up '
        'for. Use engine="torch".',
    )

    fingerprint = _fingerprint(model)

    def build() -> Entry:
        source = open_source(model)
        if _fingerprint(model) != fingerprint:
            raise _Renewed

        from multibox.inference.compilation import compile_model
        from multibox.inference.conversion import convert

        try:
            return compile_model(convert(source), runtime, precision)
        except (ModelError, RuntimeError) as error:
            raise ConversionError(f"{runtime} cannot run this model: {error}") from None

    host = [platform.machine()]
    if runtime == "openvino":
        about = ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")
        host += [runtimes.openvino_core().get_property("CPU", each) for each in about]
    try:
        return cached([fingerprint, runtime, precision, *host], build, start_converted)
    except _Renewed:
        return _start_converted(model, runtime, precision)


def _start_torch(model: "Model", name: str, precision: Precision) -> Engine:
    import torch

    from multibox.inference.cuda_engine import CudaEngine
    from multibox.inference.torch_engine import TorchEngine

    try:
        device = torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError):
        raise ConfigError(
            f"torch finds no device {name!r} here. Use cpu, or cuda, cuda:1 or mps where present."
        ) from None
    if device.type == "cuda" and not _changes_size(model):
        return CudaEngine(model, device, precision)
    require(precision in ("auto", "float32"), f"The torch engine on {name} runs in float32 only.")
    return TorchEngine(model, device)


def _changes_size(model: ModelLike) -> bool:
    if isinstance(model, str | Path):
        return Path(model).is_file() and read_spec(model).preprocessing.resize == "cover"
    return model.spec.preprocessing.resize == "cover"


def _fingerprint(model: ModelLike) -> str:
    """A hash of the spec and the weights."""
    if not isinstance(model, str | Path):
        digest = hashlib.sha256(spec_to_json(model.spec).encode())
        for tensor in model.network.state_dict().values():
            digest.update(tensor.cpu().double().numpy().tobytes())
        return digest.hexdigest()
    if str(model) in PUBLISHED or not Path(model).is_file():
        return str(model)
    with Path(model).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _has_cuda() -> bool:
    """Looks for NVIDIA's driver first, since asking torch costs seconds of importing."""
    try:
        ctypes.CDLL("nvcuda.dll" if platform.system() == "Windows" else "libcuda.so.1")
    except OSError:
        return False
    import torch

    return torch.cuda.is_available()
