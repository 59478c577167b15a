import json
from pathlib import Path

import pytest

import art_od
from art_od.defences.fine_tuning import Schedule
from art_od.defences.hardening.recipe import Recipe


@pytest.mark.slow
def test_the_command_takes_bare_photographs_and_ends_with_a_test_on_others(cli, toy_spec, toy_data):
    common = "defend", "harden", "--victim", toy_spec, "--data", f"folder:{toy_data / 'val'}", "--steps", 4
    status, out, _ = cli(*common, "--method", "free", "--test-images", 2, "--out", "hard.safetensors")
    assert status == 0 and "trained on 2 images" in out and "Breaking points" in out and "Clean pooled AP50" in out
    results = json.loads(Path("hard-test/results.json").read_text())
    assert len(results["breaking_points"]) == 2 and not list(Path().glob("*.training.*"))
    assert not any("was trained on" in each for row in results["rows"] for each in row["warnings"])
    assert "--data must not hold images" in cli(*common, "--test-data", toy_data, "--out", "other.safetensors")[2]
    assert "one bound" in cli(*common, "--epsilon", 4, "--rms", 1, "--out", "other.safetensors")[2]


@pytest.mark.parametrize("method", ["components", "class-wise"])
def test_a_hardened_checkpoint_loads_as_a_victim(cli, small_yolo, small_yolo_spec, toy_data, photo, method):
    options = "--method", method, "--attack-steps", 2, "--steps", 1, "--batch", 1, "--out", "hard.safetensors"
    assert cli("defend", "harden", "--victim", small_yolo_spec, "--data", toy_data, *options)[0] == 0
    ours, theirs = (
        each.predict(photo)[0]["scores"][0] for each in (art_od.load_detector("tuned:hard.safetensors"), small_yolo)
    )
    assert 0 < abs(ours - theirs) < 0.3


def test_the_help_states_the_defaults_that_training_has(cli):
    text = " ".join(cli("defend", "harden", "--help")[1].replace("│", " ").split())
    assert f"{Recipe.method} (default)" in text and f"in training; by default {Recipe.attack_steps}." in text
    assert f"By default {Schedule.steps}," in text and f"by default {Schedule.batch}," in text
    assert f"By default {Schedule.learning_rate};" in text
