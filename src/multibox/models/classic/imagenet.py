"""timm's ImageNet classifiers as the starting weights of the published backbones.

Each classifier expects its own normalisation and each preset has the one it was published with.
The difference is folded into the weights, so the backbone computes the classifier's features.
"""

from typing import Any

import torch
from torch import Tensor, nn

from multibox.models.spec import Preprocessing


@torch.no_grad()
def adopt_vgg(backbone: nn.Module, classifier: Any, preprocessing: Preprocessing) -> None:
    """Fill `backbone` from timm's VGG16, with fc6 and fc7 subsampled as in the paper."""
    layers = _layers(backbone, nn.Conv2d)
    *convolutions, fc6, fc7 = _layers(classifier, nn.Conv2d)
    weights = [(layer.weight, layer.bias) for layer in convolutions]
    # Every fourth of the 4096 units, and every third row and column of fc6's 7×7 window.
    weights.append((fc6.weight[::4, :, ::3, ::3], fc6.bias[::4]))
    weights.append((fc7.weight[::4, ::4], fc7.bias[::4]))
    for layer, (weight, bias) in zip(layers, weights, strict=True):
        layer.weight.copy_(weight)
        layer.bias.copy_(bias)

    first = layers[0]
    size_before = first.weight.norm()
    first.bias += _fold_input(first.weight, classifier.pretrained_cfg, preprocessing)

    # Raw pixels make conv1_1's weights 58 times smaller and its gradients 58 times larger, which
    # no learning rate suits. ReLU lets a factor pass through, so all layers share it equally. fc7
    # is unchanged, and conv4_3 only by a factor that its L2 normalisation removes.
    shrinkage = size_before / first.weight.norm()
    share = shrinkage ** (1 / len(layers))
    first.weight *= shrinkage
    for depth, layer in enumerate(layers, start=1):
        layer.weight /= share
        layer.bias *= shrinkage / share**depth


@torch.no_grad()
def adopt_mobilenet(backbone: nn.Module, classifier: Any, preprocessing: Preprocessing) -> None:
    """Fill `backbone` from the same MobileNet in timm, whose layers come in the same order."""
    kinds = (nn.Conv2d, nn.BatchNorm2d)
    layers = _layers(backbone, kinds)
    sources = [classifier.conv_stem, classifier.bn1, *_layers(classifier.blocks, kinds)]
    for layer, source in zip(layers, sources, strict=True):
        layer.load_state_dict(source.state_dict())
    stem, norm = layers[:2]
    norm.running_mean -= _fold_input(stem.weight, classifier.pretrained_cfg, preprocessing)


def _fold_input(weight: Tensor, config: dict[str, Any], preprocessing: Preprocessing) -> Tensor:
    """Rewrite a first convolution's `weight`, in place, for our input. Returns the bias it lacks.

    It was trained on `(pixel − mean) / std` in RGB and now gets `(pixel − our mean) × our scale`.
    Only its zero padding differs afterwards: that stands for our mean colour instead of timm's.
    """
    order = [2, 1, 0] if preprocessing.channels == "bgr" else [0, 1, 2]
    mean, std = (255 * weight.new_tensor(config[key])[order] for key in ("mean", "std"))
    per_pixel = weight[:, order] / std[:, None, None]
    weight.copy_(per_pixel / weight.new_tensor(preprocessing.scale)[:, None, None])
    return per_pixel.sum(dim=(2, 3)) @ (weight.new_tensor(preprocessing.mean) - mean)


def _layers(module: nn.Module, kinds: type | tuple[type, ...]) -> list[Any]:
    return [layer for layer in module.modules() if isinstance(layer, kinds)]
