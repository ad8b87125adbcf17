"""What `multibox eval --out` writes, and where it may."""

import json
from pathlib import Path

from multibox.data.dataset import Dataset
from multibox.data.source import DataSource, require_outside
from multibox.errors import ConfigError
from multibox.evaluation.result import Evaluation
from multibox.inference.detector import Detector
from multibox.storage import replacing

REPORT = "report.html"
SCORES = "eval.json"


def check_output(folder: Path, source: DataSource, dataset: Dataset) -> None:
    """Refuse, before any work, a folder in the data set or one with files that would be lost."""
    from multibox.report.page import SIGNATURE

    require_outside(folder, source, dataset)

    def holds(name: str, text: str) -> bool:
        return (folder / name).is_file() and text.encode() in (folder / name).read_bytes()

    # A training run's report has the signature too, but no scores file beside it.
    was_eval = holds(SCORES, '"false_positives_per_background_image"')
    for name, is_ours in ((SCORES, was_eval), (REPORT, was_eval and holds(REPORT, SIGNATURE))):
        if (folder / name).exists() and not is_ours:
            raise ConfigError(
                f"{folder / name} was not written by `multibox eval`, and would be lost. "
                f"Choose another folder, such as {folder / 'eval'}."
            )


def write_output(
    folder: Path, evaluation: Evaluation, detector: Detector, source: DataSource, tile: int | None
) -> None:
    from multibox.report.run_page import write_report

    spec = detector.spec
    # Names without their folders, because a report gets passed around.
    model = Path(detector.source).name if isinstance(detector.source, str | Path) else spec.name
    data = ", ".join(Path(path).resolve().name for path in source.paths)
    facts = {
        "Model": model,
        "Network": "{}, {} × {} pixels".format(spec.name, *spec.input_size),
        "Engine": f"{detector.engine.name}, {detector.engine.precision}",
        "Data": data,
        "Lowest score counted": f"{spec.suppression.score_threshold:g}",
    }
    if side := spec.tile if tile is None else tile:
        facts["Tiles"] = f"{side} pixels"
    folder.mkdir(parents=True, exist_ok=True)
    with replacing(folder / SCORES) as scratch:
        scratch.write_text(json.dumps(evaluation.to_dict(), indent=2) + "\n")
    write_report(folder / REPORT, evaluation, title=f"{model} on {data}", facts=facts)
