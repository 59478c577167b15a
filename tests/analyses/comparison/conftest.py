import pytest

import art_od
from tests.analyses.comparison.scenes import scenes


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    data = scenes()

    def make(victim, attack="noise", data=data, out=None, **settings):
        return art_od.evaluate(victim, attack, data, out=out or tmp_path_factory.mktemp("run"), **settings).out

    return make
