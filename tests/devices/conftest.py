"""Run this folder alone: `pytest tests/devices`. A device cannot be taken out of torch again."""

import pytest
from torch.utils import backend_registration

from tests.mmdet.conftest import small_config, tiny_bert  # noqa: F401

if not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"):
    collect_ignore_glob = ["test_*.py"]  # Before torch 2.10, a device cannot be written in Python.


@pytest.fixture(autouse=True)
def counting():
    from tests.devices import simulated

    return simulated.counting
