"""The backbones that attacks bring are the same in every run."""

import pytest

from art_od import UsageError
from art_od.attacks.auto.transfer import _BACKBONES
from art_od.estimators import backbones
from art_od.estimators.huggingface import hub


@pytest.mark.parametrize("target", sorted({each[0] for each in _BACKBONES}))
def test_other_weights_under_a_default_backbones_name_are_refused(target, tmp_path, monkeypatch):
    (tmp_path / "model.safetensors").write_bytes(b"other weights")
    monkeypatch.setattr(hub, "fetch", lambda *_: tmp_path / "model.safetensors")
    with pytest.raises(UsageError, match="its weights have the SHA-256"):
        backbones.load(target)


@pytest.mark.slow
def test_the_hubs_weights_have_the_digest_that_their_name_gives():
    assert "(SHA-256 " in backbones.fetched(*_BACKBONES[0]).name
