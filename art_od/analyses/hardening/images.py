"""Choosing the images to train on, and others to prove the result on."""

import contextlib
from typing import NamedTuple

from art_od.core.errors import UsageError
from art_od.datasets.base import Dataset
from art_od.registry.loading import load_dataset
from art_od.run.selection import Selection

_ONE_HELD_OUT_IN = 5
MOST_TEST_IMAGES = 100
_LEAST_TEST_IMAGES = 2  # A comparison needs so many.


class Split(NamedTuple):
    training: Dataset
    test: Dataset | None


def split_images(data: str, test_data: str | None, count: int | None) -> Split:
    """`count` images to test on: the first of `test_data`, or of a validation split, or else the last of `data`."""
    training = load_dataset(data)
    test = load_dataset(test_data) if test_data else None
    # Of several splits, a reader takes the one for validation.
    if ",split=" in training.name and "split=" not in data:
        with contextlib.suppress(UsageError):
            training, test = load_dataset(data, split="train"), test or training
    if count == 0:
        return Split(training, None)
    if test is None:
        return _held_out(training, count)
    test = test.select(range(min(len(test), count or MOST_TEST_IMAGES)))
    Selection(test, can_skip=False).check_disjoint(Selection(training, can_skip=False), "--data")
    return _checked(Split(training, test))


def _held_out(data: Dataset, count: int | None) -> Split:
    if count is None:
        count = min(MOST_TEST_IMAGES, len(data) // _ONE_HELD_OUT_IN)
        if count < _LEAST_TEST_IMAGES:
            return Split(data, None)
    contents = [image.content for image in Selection(data, can_skip=False).images]
    tested = set(contents[-count:])
    rest = [place for place, content in enumerate(contents) if content not in tested]  # Copies are left out too.
    if not rest:
        raise UsageError(f"--test-images {count} would leave none of the {len(data)} images to train on")
    return _checked(Split(data.select(rest), data.select(range(len(data) - count, len(data)))))


def _checked(split: Split) -> Split:
    if split.test is not None and len(split.test) < _LEAST_TEST_IMAGES:
        raise UsageError("the test at the end needs at least two images; --test-images 0 skips it")
    return split
