import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from multibox.inference.detections import Detections
from multibox.report import lettering
from multibox.report.drawing import class_color, draw


def detections(boxes, indices=None, *, size=(400, 300), classes=("cat", "dog")):
    return Detections(
        boxes=np.array(boxes, dtype=np.float32).reshape(-1, 4),
        scores=np.linspace(0.9, 0.6, len(boxes), dtype=np.float32),
        class_indices=np.array(indices or [0] * len(boxes), dtype=np.int64),
        classes=classes,
        size=size,
    )


def drawn(found, size=None, **options):
    width, height = size or found.size
    return np.asarray(draw(np.zeros((height, width, 3), np.uint8), found, **options))


def ink(pixels, index=0):
    """Pixels of text: neither the black background nor the class's colour."""
    return int((pixels.any(axis=2) & (pixels != class_color(index)).any(axis=2)).sum())


def test_the_outline_lies_on_the_box_in_a_reduced_copy():
    pixels = drawn(detections([[400, 600, 1200, 1000]], [1], size=(1600, 1200)), (400, 300))
    is_line = (pixels == class_color(1)).all(axis=2)
    assert np.flatnonzero(is_line[200])[[0, -1]].tolist() == [100, 299]
    assert np.flatnonzero(is_line[:, 290])[[0, -1]].tolist() == [150, 249]
    assert not pixels[160:240, 110:290].any()


def test_the_input_is_left_alone_and_nothing_found_draws_nothing():
    pixels = np.full((300, 400, 3), 7, np.uint8)
    draw(pixels, detections([[10, 10, 90, 90]]))
    assert (pixels == 7).all()
    assert (np.asarray(draw(pixels, detections([]))) == 7).all()


@given(st.integers(-50, 420), st.integers(-50, 320), st.integers(0, 500), st.integers(0, 500))
def test_the_whole_label_shows_wherever_the_box_is(x, y, width, height):
    in_the_middle = ink(drawn(detections([[150, 150, 200, 200]])))
    assert ink(drawn(detections([[x, y, x + width, y + height]]))) == in_the_middle > 0


def test_labels_in_a_crowd_never_cover_one_another_and_every_class_has_one():
    one = ink(drawn(detections([[150, 150, 200, 200]]), scores=False))
    pile = [[150 + step, 150 + step, 190 + step, 170 + step] for step in range(12)]
    many = ink(drawn(detections(pile), scores=False))
    assert many % one == 0
    assert one < many < 12 * one
    last_is_a_dog = drawn(detections(pile, [0] * 11 + [1]))
    assert (last_is_a_dog == class_color(1)).all(axis=2).sum() > 500


def test_a_label_moves_aside_for_a_small_object():
    pixels = drawn(detections([[100, 100, 300, 250], [110, 80, 130, 98]], [0, 1]))
    assert not pixels[84:94, 114:126].any()


def test_lines_and_text_grow_with_the_image():
    found = detections([[100, 100, 300, 250]])
    small, large = drawn(found), drawn(found, (2000, 1500))
    assert large[1000].any(axis=1).sum() >= 4 * small[200].any(axis=1).sum()
    assert ink(large) > 4 * ink(small)


def test_eighty_classes_have_eighty_colours():
    assert len({class_color(index) for index in range(80)}) == 80


@pytest.mark.parametrize("has_fonts", [True, False])
@pytest.mark.parametrize("names", [("кот", "пёс"), ("猫", "犬"), ("bär", "bör")])
def test_names_beyond_ascii_can_be_told_apart(names, has_fonts, monkeypatch):
    if not has_fonts:
        monkeypatch.setattr(lettering, "_SYSTEM_FONTS", ())
    lettering.lettering.cache_clear()
    first, second = (drawn(detections([[50, 50, 200, 200]], classes=(name,))) for name in names)
    assert (first != second).any()


def test_a_name_wider_than_a_tiny_image_is_drawn_without_error():
    found = detections([[0, 0, 1, 1]], size=(3, 2), classes=("two\nlines " * 9,))
    assert drawn(found).any()
