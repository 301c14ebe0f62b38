"""Tests of bounding box geometry."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hopscope.core.box import clip_box, compute_enclosing_box, compute_gaps, compute_iou

BOXES = st.tuples(*[st.floats(0, 0.4)] * 2, *[st.floats(0.5, 1)] * 2)


@pytest.mark.parametrize(
    ("other", "expected_iou"),
    [((0.25, 0, 0.75, 1), 1 / 3), ((0.5, 0, 1, 1), 0), ((0.2, 0.2, 0.2, 0.2), 0), ((0.4, 0.9, 0.1, 0.1), 0)],
)
def test_iou_with_left_half_of_image(other, expected_iou):
    assert compute_iou((0, 0, 0.5, 1), other) == pytest.approx(expected_iou)


@given(BOXES, BOXES)
def test_iou_is_symmetric(first, second):
    assert compute_iou(first, second) == compute_iou(second, first)


@given(BOXES)
def test_iou_of_equal_boxes_is_one(box):
    assert compute_iou(box, box) == pytest.approx(1)


def test_gap_is_negative_on_overlapping_axis():
    assert compute_gaps((0, 0, 0.25, 0.5), (0.5, 0.25, 1, 1)) == (0.25, -0.25)


def test_box_is_clipped_and_rounded():
    assert clip_box(-0.1, 0.123456, 1.2, 0.5) == (0, 0.1235, 1, 0.5)


def test_enclosing_box_contains_all_boxes():
    assert compute_enclosing_box([(0.1, 0.3, 0.2, 0.9), (0.5, 0.2, 0.6, 0.4)]) == (0.1, 0.2, 0.6, 0.9)
