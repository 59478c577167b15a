"""Fixtures for all tests, the plugins' too. Real photographs and trained weights come from $ART_OD_TEST_DATA."""

import gc
import os
from pathlib import Path

import numpy as np
import pytest

os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", YOLO_OFFLINE="1", RAY_USAGE_STATS_ENABLED="0", MPLBACKEND="Agg")
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_DATASETS_OFFLINE="1", HF_UPDATE_DOWNLOAD_COUNTS="0")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("long"):
            item.add_marker("slow")


def pytest_collection_finish():
    gc.freeze()  # Or each collection of garbage walks through all the libraries that the tests have imported.


@pytest.fixture(scope="session")
def shared():
    """The folder with `data/` and `models/`. Once it is named, nothing skips for lack of data."""
    if not os.environ.get("ART_OD_TEST_DATA"):
        pytest.skip("needs real data and trained weights: set ART_OD_TEST_DATA (see CONTRIBUTING.md)")
    return Path(os.environ["ART_OD_TEST_DATA"]).resolve(strict=True)


@pytest.fixture(scope="session")
def coco_path(shared):
    return shared / "data" / "coco-sample"


@pytest.fixture(scope="session")
def coco(coco_path):
    import art_od

    return art_od.load_dataset(coco_path)


@pytest.fixture(scope="session")
def yolo_spec(shared):
    return f"darknet:{shared}/models/yolo-fastest/yolo-fastest-1.1-xl.cfg"


@pytest.fixture(scope="session")
def small_yolo_spec(shared):
    return f"darknet:{shared}/models/yolo-fastest/yolo-fastest-1.1.cfg"


@pytest.fixture(scope="session")
def yolo(yolo_spec):
    """Yolo-Fastest-xl: trained, and about 0.05 s a gradient. Shared between tests, so leave it unchanged."""
    import art_od

    return art_od.load_detector(yolo_spec, device="cpu")


@pytest.fixture(scope="session")
def small_yolo(small_yolo_spec):
    import art_od

    return art_od.load_detector(small_yolo_spec, device="cpu")


@pytest.fixture
def jit():
    import torch

    if not hasattr(torch.jit, "script"):
        pytest.skip("this release of torch has no TorchScript")
    return torch.jit


@pytest.fixture
def photo():
    """scikit-image's astronaut as a non-square batch of one: (1, 3, 224, 256) float32 in [0, 1]."""
    from skimage.data import astronaut

    return np.ascontiguousarray(astronaut()[:448:2, ::2].transpose(2, 0, 1)[None], np.float32) / 255
