import pytest

from tests.analyses.probing import Watch


@pytest.fixture
def watch(monkeypatch):
    return Watch(monkeypatch)
