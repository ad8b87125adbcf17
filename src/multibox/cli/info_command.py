"""`multibox info`."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from multibox.describing import ModelInfo


def command(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL",
            help="A model file, an ONNX export, a Caffe .prototxt, a preset or a published name.",
        ),
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Show a model's layers, feature maps, priors and cost."""
    from multibox.describing import info

    found = info(model)
    if as_json:
        print(json.dumps(found.to_dict()))
    else:
        # The totals come last, where they stay on the screen.
        print(_layers(found), _maps(found), _facts(found), sep="\n\n")


def _layers(found: "ModelInfo") -> str:
    rows = [
        (
            layer.name,
            layer.operation,
            _by(layer.output),
            f"{layer.parameters:,}" if layer.parameters else "",
            f"{layer.multiply_adds:,}" if layer.multiply_adds else "",
        )
        for layer in found.layers
    ]
    return _table([("Layer", "Operation", "Output", "Parameters", "Multiply-adds"), *rows], "<<>>>")


def _maps(found: "ModelInfo") -> str:
    rows = [
        (_by(each.size), str(len(each.shapes)), f"{each.priors:,}", " ".join(map(_by, each.shapes)))
        for each in found.maps
    ]
    return _table([("Map", "Per cell", "Priors", "Shapes in pixels"), *rows], "<>><")


def _facts(found: "ModelInfo") -> str:
    spec = found.spec
    inputs, rules = spec.preprocessing, spec.suppression
    mean, scale = (", ".join(f"{x:.6g}" for x in part) for part in (inputs.mean, inputs.scale))
    facts = {
        "Model": spec.name,
        "Origin": spec.origin,
        "Input": f"{_by(spec.input_size)} {inputs.channels.upper()}, resize: {inputs.resize}",
        "Normalisation": f"minus ({mean}), times ({scale})",
        "Tile": f"{spec.tile} pixels" if spec.tile else "",
        "Classes": f"{len(spec.classes)}: {', '.join(spec.classes)}",
        "Output": f"{spec.activation} scores above {rules.score_threshold:g}, NMS at IoU "
        f"{rules.iou_threshold:g}, keeping {rules.keep_top_k or 'all'}",
        "Suggested score": f"{spec.suggested_score:.2f}" if spec.suggested_score else "",
        "Priors": f"{found.priors:,}",
        "Parameters": f"{found.parameters:,}",
        "Cost": f"{found.flops / 1e9:.3g} GFLOP an image "
        f"({found.multiply_adds / 1e9:.3g} G multiply-adds)",
    }
    return _table([fact for fact in facts.items() if fact[1]], "<<")


def _by(sides: Sequence[float]) -> str:
    return "x".join(f"{side:.0f}" for side in sides)


def _table(rows: Sequence[Sequence[str]], alignments: str) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{side}{width}" for side, width in zip(alignments, widths, strict=True)]
    return "\n".join("  ".join(map(format, row, formats)).rstrip() for row in rows)
