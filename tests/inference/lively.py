"""Untrained models whose outputs depend on the image, as a trained model's do."""

from dataclasses import replace

import torch

from multibox.inference.probe import probe_images
from multibox.models.model import Model
from multibox.models.presets import preset_spec

CLASSES = ("cat", "dog", "hen")


def lively_model(preset="nano", size=(96, 64), classes=CLASSES, backbone=None, **changes):
    """Fresh weights give nearly one score everywhere, so each convolution is rescaled on images."""
    torch.manual_seed(0)
    model = Model(replace(preset_spec(preset, classes, size=size, backbone=backbone), **changes))
    model.eval()
    class_layers = {model.network.get_submodule(name) for name in model.network.class_layers()}

    def rescale(layer, inputs, output):
        if layer.bias is not None:
            output = output - layer.bias.view(1, -1, 1, 1)
            layer.bias.zero_()
        gain = (1.0 if layer in class_layers else 0.7) / output.std().clamp(min=1e-12)
        layer.weight *= gain
        return output * gain

    convolutions = [each for each in model.modules() if isinstance(each, torch.nn.Conv2d)]
    hooks = [each.register_forward_hook(rescale) for each in convolutions]
    with torch.no_grad():
        model(torch.from_numpy(probe_images(model.spec.input_size)).permute(0, 3, 1, 2))
    for hook in hooks:
        hook.remove()
    return model


def assert_same(found, expected, *, pixels=1.0, score=0.01, count=20):
    """Each of the best `count` expected detections has a twin. Both are `Detections`."""
    assert len(expected) > 0
    assert abs(len(found) - len(expected)) <= 0.02 * len(expected)
    for label, best, box in expected[:count]:
        rivals = found[(found.labels == label) & (abs(found.scores - best) <= score)]
        assert len(rivals) and abs(rivals.boxes - box).max(axis=1).min() <= pixels, (label, best)
