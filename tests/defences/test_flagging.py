import numpy as np
import pytest
import torch

import art_od
from art_od import apricot
from art_od.defences.flagging.embeddings import embed
from art_od.defences.flagging.windows import adversarial_windows


def assert_embeddings_give_the_scores(detector, image):
    embedded = embed(detector, image)
    scores = embedded.probabilities(embedded.embeddings)[range(len(embedded.found)), embedded.found.labels]
    assert len(scores)
    torch.testing.assert_close(scores, embedded.found.scores, atol=1e-4, rtol=0)


@pytest.mark.slow
def test_embeddings_are_the_classifiers_own(rcnn, drawn, photo):
    assert_embeddings_give_the_scores(rcnn, drawn[0].image)
    detr = art_od.load_detector("hf:facebook/detr-resnet-50", device="cpu")
    assert_embeddings_give_the_scores(detr, (torch.from_numpy(photo[0]) * 255).round().byte())


def test_a_dense_detector_has_no_embeddings(toy):
    with pytest.raises(art_od.UsageError, match="two-stage detector or a DETR"):
        apricot.DetectionFlagger(toy)


def test_a_window_is_adversarial_from_half_of_it():
    windows = adversarial_windows(torch.tensor([[96.0, 64, 222, 128]]), torch.Size([1200, 1200]))
    assert np.argwhere(windows).tolist() == [[1, 1], [1, 2]]
