"""Train, score, run and export Single Shot MultiBox Detectors.

Each name is imported when it is first used, so `import multibox` is instant and loads no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from multibox.checking import check
    from multibox.data.converting import convert
    from multibox.describing import info
    from multibox.errors import MultiboxError
    from multibox.evaluation.api import evaluate
    from multibox.evaluation.result import Evaluation
    from multibox.exporting.api import export
    from multibox.importing import import_model
    from multibox.inference.detections import Detections
    from multibox.inference.detector import Detector, load
    from multibox.prediction.api import predict
    from multibox.tour import demo
    from multibox.training.folder import Run
    from multibox.training.run import resume, train

_MODULES = {
    "Detections": "inference.detections",
    "Detector": "inference.detector",
    "Evaluation": "evaluation.result",
    "MultiboxError": "errors",
    "Run": "training.folder",
    "check": "checking",
    "convert": "data.converting",
    "demo": "tour",
    "evaluate": "evaluation.api",
    "export": "exporting.api",
    "import_model": "importing",
    "info": "describing",
    "load": "inference.detector",
    "predict": "prediction.api",
    "resume": "training.run",
    "train": "training.run",
}

__all__ = [
    "Detections", "Detector", "Evaluation", "MultiboxError", "Run", "check", "convert", "demo",
    "evaluate", "export", "import_model", "info", "load", "predict", "resume", "train",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'multibox' has no attribute {name!r}")
    return getattr(import_module(f"multibox.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
