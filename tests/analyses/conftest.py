import pytest

from art_od.analyses.breaking_point.convergence import Rivalry
from tests.analyses.probing import Watch


@pytest.fixture
def watch(monkeypatch):
    return Watch(monkeypatch)


@pytest.fixture
def first_search_taken_over(monkeypatch):
    """The check at the end of the first search for a breaking point finds fifty queries stronger, and no later one."""
    found = [[Rivalry(attack="auto", queries=50, rms=1, images=8, clean=50, usual=30, rival=10, is_stronger=True)]]
    monkeypatch.setattr("art_od.analyses.breaking_point.measure.rivalries", lambda *_: found.pop() if found else [])
