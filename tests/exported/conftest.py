import functools

import pytest

import art_od


@pytest.fixture(scope="session")
def shipped(onnx_files):
    """A trained ONNX detector by its file's name. They are shared between tests, so leave them unchanged."""
    return functools.cache(lambda name: art_od.load_detector(f"onnx:{onnx_files / name}.onnx", device="cpu"))
