"""Reading images ahead of the model."""

import sys
import threading
from pathlib import Path

import pytest
import torch

from art_od.datasets.base import Sample
from art_od.run.feeding import _read_ahead


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def threads_of_libraries():
    every = {int(task.name) for task in Path("/proc/self/task").iterdir()}
    return every - {thread.native_id for thread in threading.enumerate()}


@pytest.mark.skipif(sys.platform != "linux", reason="reads the threads from /proc")
def test_reading_ahead_starts_no_threads_that_compete_with_the_models(two_threads):
    decoded = torch.randint(256, (480, 640, 3), dtype=torch.uint8).permute(2, 0, 1)
    expected = decoded.contiguous()  # It is large enough to start this thread's own team.
    before = threads_of_libraries()
    seen = []
    for sample in _read_ahead(lambda number: Sample(number, decoded, None), range(4), 2, in_order=False):
        assert threads_of_libraries() <= before
        assert sample.image.is_contiguous()
        assert torch.equal(sample.image, expected)
        seen.append(sample.id)
    assert seen == [0, 1, 2, 3]
