"""What `multibox export --to onnx` does, for torchvision's SSDLite: load, export, run and compare.

python -m benchmarks.speed.export_peer WEIGHTS CLASSES OUT
"""

import sys

import numpy as np
import onnxruntime
import torch
from torchvision.models.detection import ssdlite320_mobilenet_v3_large


@torch.no_grad()
def export(model: torch.nn.Module, out: str) -> None:
    image = torch.rand(3, 320, 320, generator=torch.Generator().manual_seed(0))
    torch.onnx.export(model, ([image],), out, dynamo=False, input_names=["image"])
    _, scores, _ = onnxruntime.InferenceSession(out).run(None, {"image": image.numpy()})
    np.testing.assert_allclose(scores, model([image])[0]["scores"], atol=0.01)


if __name__ == "__main__":
    weights, classes, out = sys.argv[1:]
    model = ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=int(classes) + 1)
    model.load_state_dict(torch.load(weights))
    export(model.eval(), out)
