import pytest

import art_od
from tests.analyses import street


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return street.write(tmp_path_factory.mktemp("street") / "data")


@pytest.fixture(scope="session")
def tags(data):
    return data.parent / "tags.csv"


@pytest.fixture
def verify(data, tags):
    def run(*requirements, victim=None, **keywords):
        named = [{"name": f"R{number}", "measure": "recall", **each} for number, each in enumerate(requirements)]
        content = {"format": 1, "confidence": 0.4, "requirements": named}
        options = {"data": data, "tags": tags, "corruptions": {"dim": street.dim}} | keywords
        return art_od.verify(content, victim or street.detector(), **options)

    return run
