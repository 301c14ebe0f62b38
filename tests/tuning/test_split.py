"""Test that splits share no image."""

import shutil

from hypothesis import given
from hypothesis import strategies as st

from hopscope.core.sample import Sample
from hopscope.tuning.split import ImageSplitter


@given(image_ids=st.lists(st.integers(0, 12), min_size=1), count=st.integers(1, 20), seed=st.integers(0, 9))
def test_splits_share_no_image(image_ids, count, seed):
    samples = [Sample(str(index), str(image_id), "Q") for index, image_id in enumerate(image_ids)]
    splitter = ImageSplitter(samples, None, seed)
    first = splitter.take_samples(count, max_image_fraction=1 / 4, samples_per_image=3)
    second = splitter.take_samples(count, max_image_fraction=1, samples_per_image=3)
    assert 0 < len(first) <= count
    assert {sample.image for sample in first}.isdisjoint(sample.image for sample in second)


def test_duplicate_and_unreadable_images_are_skipped(photos, tmp_path):
    for name in ("original", "duplicate"):
        shutil.copy(photos / "cat.jpg", tmp_path / name)
    samples = [Sample(name, name, "Q") for name in ("original", "duplicate", "missing")]
    splitter = ImageSplitter(samples, tmp_path, seed=0)
    assert len(splitter.take_samples(9, max_image_fraction=1, samples_per_image=9)) == 1
    assert splitter.unreadable_sample_count == 1
