import numpy as np

import art_od
from art_od.testing import check_attack, check_corruption, check_detector


def test_detector_conforms():
    check_detector(art_od.load_detector("template:colours"))


def test_attack_conforms():
    check_attack("template-dim")


def test_corruption_conforms():
    check_corruption("template-flicker")


def test_detector_finds_a_red_cell():
    image = np.zeros((1, 3, 40, 80), np.float32)
    image[0, 0, 10:20, 40:60] = 1
    (found,) = art_od.load_detector("template:colours").predict(image)
    assert (found["boxes"][0].tolist(), found["labels"][0]) == ([40, 10, 60, 20], 0)


def test_attack_hides_more_than_noise():
    noise, dim = art_od.evaluate("template:colours", ["noise", "template-dim"]).rows
    assert dim["outcomes"]["vanished"] > noise["outcomes"]["vanished"]
