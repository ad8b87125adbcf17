"""The vectorised metrics against plain loops, pycocotools and published answers."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.speed.scoring_peers import pycocotools_run, read_voc07
from multibox.metrics import matching
from multibox.metrics.coco import coco_ap
from multibox.metrics.matching import match
from multibox.metrics.mistakes import THRESHOLDS, find_mistakes, sweep_thresholds
from multibox.metrics.tables import Objects, Predictions, box_areas, mean_of_known
from multibox.metrics.voc import Curve, class_curves, voc_ap

CLASSES = 3
FAR = (0, 0, (500, 500, 510, 510), 0.5)


def tables(truth, found):
    """Rows are (image, label, box, kind) and (image, label, box, score)."""

    def common(rows):
        return {
            "images": np.array([row[0] for row in rows], dtype=np.int64),
            "labels": np.array([row[1] for row in rows], dtype=np.int64),
            "boxes": np.array([row[2] for row in rows], dtype=float).reshape(-1, 4),
        }

    objects = Objects(
        **common(truth),
        difficult=np.array([row[3] == "difficult" for row in truth], dtype=bool),
        crowd=np.array([row[3] == "crowd" for row in truth], dtype=bool),
        areas=box_areas(common(truth)["boxes"]),
    )
    return objects, Predictions(**common(found), scores=np.array([row[3] for row in found], float))


def rows(last, least_side):
    # A coarse grid makes ties, and overlaps that equal the threshold exactly, common.
    corner, side = st.sampled_from([0, 20]), st.sampled_from([least_side, 40, 60, 80, 120])
    box = st.builds(lambda x, y, w, h: (x, y, x + w, y + h), corner, corner, side, side)
    return st.lists(st.tuples(st.integers(0, 1), st.integers(0, 1), box, last), max_size=20)


truths = rows(st.sampled_from(["plain", "plain", "plain", "difficult", "crowd"]), 20)
founds = rows(st.sampled_from([0.1, 0.3, 0.5, 0.7, 0.9]), 0)


def overlap(found, truth, margin, crowd=False):
    def area(x1, y1, x2, y2):
        return max(x2 - x1 + margin, 0) * max(y2 - y1 + margin, 0)

    shared = area(*map(max, found[:2], truth[:2]), *map(min, found[2:], truth[2:]))
    whole = area(*found) if crowd else area(*found) + area(*truth) - shared
    return shared / whole if whole else 0


def loop_verdicts(truth, found, label, iou_threshold=0.5, count_difficult=False, pixel_rule=True):
    """One class's verdicts by descending score, and how many objects there are to find."""
    mine = [(number, *row) for number, row in enumerate(truth) if row[1] == label]
    required = ["plain", "difficult"] if count_difficult else ["plain"]
    used, verdicts = set(), []
    for image, _, box, _ in sorted((r for r in found if r[1] == label), key=lambda r: -r[3]):
        best, best_overlap, in_crowd = None, -1, False
        for number, other_image, _, other, kind in mine:
            value = overlap(box, other, pixel_rule, kind == "crowd") if image == other_image else -1
            if kind == "crowd":
                in_crowd |= value >= iou_threshold
            elif value > best_overlap:
                best, best_overlap = number, value
        hit = best_overlap >= iou_threshold
        if hit and truth[best][3] not in required:
            continue
        if hit and best not in used:
            used.add(best)
            verdicts.append(True)
        elif not in_crowd:
            verdicts.append(False)
    return verdicts, sum(row[4] in required for row in mine)


def loop_ap(verdicts, count, metric):
    if not count:
        return np.nan
    hits = np.cumsum(verdicts).tolist()
    points = [(Fraction(hit, count), hit / rank) for rank, hit in enumerate(hits, start=1)]

    def best_from(level):
        return max((precision for recall, precision in points if recall >= level), default=0)

    if metric == "voc07":
        return sum(best_from(Fraction(tenths, 10)) for tenths in range(11)) / 11
    total, before = 0, 0
    for recall, precision in points:
        total += (recall - before) * (best_from(recall) if metric == "voc12" else precision)
        before = recall
    return float(total)


@settings(max_examples=120)
@given(truths, founds, st.sampled_from([0.25, 0.5, 0.75]), st.booleans(), st.booleans())
def test_voc_ap_equals_a_plain_loop(truth, found, iou_threshold, count_difficult, pixel_rule):
    rules = {
        "iou_threshold": iou_threshold,
        "count_difficult": count_difficult,
        "pixel_rule": pixel_rule,
    }
    objects, predictions = tables(truth, found)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(matching, "_PAIRS_AT_ONCE", 5)
        curves = class_curves(objects, predictions, match(objects, predictions, **rules), CLASSES)
    verdicts = [loop_verdicts(truth, found, label, **rules) for label in range(CLASSES)]
    for metric in ("voc07", "voc12", "integral"):
        expected = [loop_ap(*pair, metric) for pair in verdicts]
        np.testing.assert_allclose(voc_ap(curves, metric), expected, atol=1e-12)


@given(truths, founds)
def test_coco_ap_equals_pycocotools(truth, found):
    objects, predictions = tables([*truth, (0, 0, (0, 0, 40, 40), "plain")], found or [FAR])
    ours = coco_ap(objects, predictions, CLASSES, by_size=True)
    expected = pycocotools_run(objects, predictions, CLASSES).stats[:6]
    means = [mean_of_known(ap) for ap in (ours.ap, ours.ap50, ours.ap75, *ours.by_size.values())]
    np.testing.assert_allclose(np.nan_to_num(means, nan=-1), expected, atol=1e-12)
    np.testing.assert_array_equal(coco_ap(objects, predictions, CLASSES).ap, ours.ap)


@given(truths, founds, st.sampled_from([0.05, 0.3, 0.6, 0.95]))
def test_counts_at_a_threshold_equal_scoring_only_what_is_above_it(truth, found, threshold):
    objects, predictions = tables(truth, found)
    matches = match(objects, predictions)
    confusion = find_mistakes(objects, predictions, matches, CLASSES, threshold).confusion
    above = [row for row in found if row[3] > threshold]
    true = total = 0
    for label in range(CLASSES):
        verdicts, count = loop_verdicts(truth, above, label)
        assert confusion[label, label] == sum(verdicts)
        assert confusion[label].sum() == count
        assert confusion[:, label].sum() == len(verdicts)
        true, total = true + sum(verdicts), total + len(verdicts) + count
    f1 = sweep_thresholds(predictions, matches).f1[THRESHOLDS.tolist().index(threshold)]
    assert f1 == pytest.approx(2 * true / max(total, 1))


def test_voc2007_gives_the_known_answers(real_data):
    objects, predictions = read_voc07(real_data / "voc07_scoring")
    curves = class_curves(objects, predictions, match(objects, predictions), 20)
    means = [100 * voc_ap(curves, metric).mean() for metric in ("voc07", "voc12", "integral")]
    assert (len(predictions), np.round(means, 2).tolist()) == (87_765, [67.75, 69.68, 69.59])


@pytest.mark.parametrize("hits", [3, 6, 7, 9])
def test_a_recall_of_exactly_a_tenth_reaches_its_level(hits):
    assert Curve(np.ones(hits), 10).average_precision("voc07") == pytest.approx((hits + 1) / 11)


def test_coco_ap_is_zero_with_no_detection_and_undefined_with_no_object():
    ours = coco_ap(*tables([(0, 1, (0, 0, 9, 9), "plain")], []), CLASSES)
    np.testing.assert_array_equal(ours.ap, [np.nan, 0, np.nan])
    for found in ([], [FAR]):
        assert np.isnan(coco_ap(*tables([], found), CLASSES, by_size=True).ap).all()


def test_the_confusion_matrix_tells_a_wrong_class_from_a_miss_and_a_duplicate():
    here, there, elsewhere = (0, 0, 40, 40), (50, 50, 90, 90), (100, 0, 140, 40)
    truth = [(0, 0, here, "plain"), (0, 0, there, "plain"), (0, 2, elsewhere, "plain")]
    found = [(0, 0, here, 0.9), (0, 0, here, 0.8), (0, 1, there, 0.7), (0, 2, elsewhere, 0.2)]
    objects, predictions = tables(truth, found)
    mistakes = find_mistakes(objects, predictions, match(objects, predictions), CLASSES, 0.5)
    assert mistakes.confusion.tolist() == [[1, 1, 0, 0], [0, 0, 0, 0], [0, 0, 0, 1], [1, 0, 0, 0]]


def test_the_best_threshold_lies_midway_between_right_and_wrong():
    truth = [(0, 0, (0, 0, 9, 9), "plain")]
    objects, predictions = tables(truth, [(0, 0, (0, 0, 9, 9), 0.905), FAR])
    assert sweep_thresholds(predictions, match(objects, predictions)).best_threshold == 0.7
    objects, predictions = tables(truth, [FAR])
    assert sweep_thresholds(predictions, match(objects, predictions)).best_threshold is None
