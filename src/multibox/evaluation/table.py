"""An evaluation as text for a terminal."""

from rich.cells import cell_len

from multibox.data.dataset import counted
from multibox.evaluation.result import SCORE_COLUMNS, Evaluation, Scores, percent


def format_table(evaluation: Evaluation) -> str:
    """A row per class and one for all of them, in percent, with what follows from them."""

    def row(name: str, scores: Scores) -> list[str]:
        shown = name if name.isprintable() else repr(name)
        return [shown, f"{scores.objects:,}", *(percent(getattr(scores, k)) for k in SCORE_COLUMNS)]

    above, below = zip(*SCORE_COLUMNS.values(), strict=True)
    rows = [["", "", *above], ["Class", "Objects", *below]]
    rows += [row(name, scores) for name, scores in evaluation.shared_classes.items()]
    rows.append(row("All", evaluation))
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            [name + " " * (widths[0] - cell_len(name))]
            + [cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True)]
        ).rstrip()
        for name, *cells in rows
    ]
    rule = "-" * cell_len(lines[1])
    table = [*lines[:2], rule, *lines[2:-1], rule, lines[-1]]
    return "\n".join([evaluation.scope, "", *table, "", *_findings(evaluation)])


def _findings(evaluation: Evaluation) -> list[str]:
    lines = [
        f"COCO AP by object size: small {percent(evaluation.ap_small)}, "
        f"medium {percent(evaluation.ap_medium)}, large {percent(evaluation.ap_large)}"
    ]
    if evaluation.suggested_score is None:
        lines.append("No detection is right, so no score threshold is suggested.")
    else:
        lines.append(
            f"Suggested score: {evaluation.suggested_score:g} (the best F1; precision and recall "
            "are taken there)"
        )
    if evaluation.background_images:
        lines.append(
            f"False positives per background image: "
            f"{evaluation.false_positives_per_background_image:.2f} "
            f"({counted(evaluation.background_images, 'image')}, "
            f"scores above {evaluation.threshold:g})"
        )
    return lines
