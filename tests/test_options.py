"""No option is dropped, and Python and the command line mean the same by each."""

import inspect
import json
import re
from pathlib import Path

import pytest
from typer.main import get_command

import art_od
from art_od import Protocol, UsageError
from art_od.attacks import TOG
from art_od.attacks.corruption import Corruption
from art_od.cli import app
from art_od.estimators.huggingface import hub


def commands(group=None, words=()):
    for name, command in (group or get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*words, name))
        else:
            yield (*words, name), command


def flags_of(*words):
    return {flag for parameter in dict(commands())[words].params for flag in parameter.opts}


@pytest.fixture
def evaluate(cli, toy_spec, toy_data):
    """The rows that the command writes."""

    def run(*arguments):
        status, _, errors = cli("evaluate", "--victim", toy_spec, "--data", toy_data, "--out", "run", *arguments)
        assert (status, errors) == (0, "")
        return json.loads(Path("run/results.json").read_text())["rows"]

    return run


def test_every_option_that_takes_one_value_refuses_a_second():
    tried = 0
    for words, command in commands():
        for option in command.params:
            if option.opts[0].startswith("--") and not option.multiple:
                value = [] if option.is_flag else ["1"]
                arguments = [option.opts[0], *value, (option.secondary_opts or option.opts)[0], *value]
                with pytest.raises(UsageError, match=f"{option.opts[0]} is given 2 times"):
                    command.make_context(" ".join(words), arguments)
                tried += 1
    assert tried > 150


def test_lists_add_up(evaluate, toy):
    first, second = toy.class_names[:2]
    sweep = ("--epsilon", 1, "--epsilon", "2,4/255", "--rms", 1, "--rms", "1/2", "--queries", 1, "--queries", 2)
    rows = evaluate("--attack", "noise", "--limit", 1, *sweep, "--classes", first, "--classes", second)
    bounds = [(1, None), (2, None), (4, None), (None, 1), (None, 0.5)]
    assert [(row["queries"], row["epsilon"], row.get("rms")) for row in rows] == [
        (queries, *bound) for queries in (1, 2) for bound in bounds
    ]
    assert rows[0]["classes"] == sorted([first, second])


@pytest.mark.parametrize(
    ("arguments", "keywords", "count"),
    [
        ("--attack noise --epsilon 2 --epsilon 4", {"attacks": "noise", "epsilon": [2, 4]}, 2),
        ("--attack noise --protocol adaptive --l2 1", {"attacks": "noise", "protocol": "adaptive", "l2": 1}, 1),
        ("--queries 1 --jpeg-quality 90", {"queries": 1, "jpeg_quality": 90}, 1),
        ("--corruption contrast,pixelate --severity 1 --severity 2", {"corruption": "contrast,pixelate"}, 4),
        ("--attack none", {"attacks": []}, 1),
    ],
)
def test_python_gives_the_rows_of_the_command(evaluate, toy_spec, toy_data, arguments, keywords, count):
    if "corruption" in keywords:
        pytest.importorskip("imagecorruptions")
        keywords = keywords | {"severity": range(1, 3)}
    typed = evaluate("--limit", 1, *arguments.split())
    called = art_od.evaluate(toy_spec, data=toy_data, limit=1, **keywords).rows
    assert len(called) == count
    assert [(row["id"], row["adversarial"]) for row in called] == [(row["id"], row["adversarial"]) for row in typed]


@pytest.mark.parametrize("name", ["evaluate", "audit", "breaking-point", "check", "compare"])
def test_python_takes_each_option_of_the_command(name):
    plurals = {"attack": "attacks", "surrogate": "surrogates"}
    typed = {plurals.get(each.name, each.name) for each in dict(commands())[name,].params} - {"as_json"}
    assert typed == inspect.signature(getattr(art_od, name.replace("-", "_"))).parameters.keys() - {"progress"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evaluate --class-map a=b --class-map a=c", "pairs a with two classes"),
        ("evaluate --corruption fog --epsilon 4", "only for an attack"),
        ("evaluate --attack none --surrogate onnx:other.onnx", "only for an attack"),
        ("evaluate --severity 2", "goes with --corruption"),
        ("evaluate --epsilon ,", "epsilon is an empty list"),
        ("patch test --victim onnx:a.onnx --photos a --data b", "needs --patch"),
        ("patch test --victim onnx:a.onnx --photos a --placements 3", "goes with --patch"),
        ("defend harden --victim onnx:a.onnx --data a --out b --method context --epsilon 4", "takes no bound"),
        ("defend harden --victim onnx:a.onnx --data a --out b --method free --attack-steps 4", "no attack_steps"),
        ("list attacks --json --markdown", "choose one"),
        ("study catalogue --show --dry-run", "no other option"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(cli, arguments, message):
    status, _, errors = cli(*arguments.split())
    assert status == 2 and message in errors


def test_a_protocol_object_leaves_no_room_for_a_bound(toy, toy_data):
    with pytest.raises(UsageError, match="a Protocol has its own epsilon"):
        art_od.evaluate(toy, "noise", toy_data, protocol=Protocol(queries=1), epsilon=4)


@pytest.mark.parametrize("form", [Path, str, art_od.load_dataset, "folder:{}".format, "{},split=val".format])
def test_data_in_the_place_of_the_attacks_names_the_order(toy, toy_data, form):
    with pytest.raises(UsageError, match=re.escape("evaluate(victim, attacks, data)")):
        art_od.evaluate(toy, form(toy_data))


def test_a_bound_beyond_the_range_gets_the_hint(toy):
    for option in ("eps", "eps_step"):
        with pytest.raises(UsageError, match=f"give {option}=8 / 255"):
            TOG(toy, **{option: 8})
    toy.set_params(clip_values=(0, 255))
    assert TOG(toy, eps=8).eps == 8


def test_a_clean_run_claims_nothing_about_attacks(cli, toy, toy_spec, toy_data):
    status, output, _ = cli("evaluate", "--victim", toy_spec, "--attack", "none", "--data", toy_data)
    text = " ".join(output.split())
    assert status == 0 and "has a clean pooled AP50 of" in text and "No attack has been run" in text
    assert "10/255" not in text and "Not standard" not in text
    clean, noise = art_od.evaluate(toy, ["none", "noise"], toy_data).rows[::-1]
    assert clean["clean"] == clean["adversarial"] == noise["clean"] and clean["linf_max"] == 0


def test_two_results_are_compared(toy, toy_data):
    old, new = (art_od.evaluate(toy, "none", toy_data) for _ in range(2))
    assert art_od.compare(old, new, fail_if_worse=2).verdict == "pass"


def test_check_scores_only_the_chosen_classes_under_the_map(cli, toy, toy_spec, toy_data):
    file = toy_data / "annotations" / "instances_val.json"
    content = json.loads(file.read_text())
    kept = content["annotations"][0]["category_id"]
    for each in content["annotations"]:
        if each["category_id"] != kept:
            each["bbox"] = [0, 0, 2, 2]
    (category,) = (each for each in content["categories"] if each["id"] == kept)
    own_name, category["name"] = category["name"], "renamed"
    file.write_text(json.dumps(content))
    assert art_od.check(toy, toy_data, class_map={own_name: "renamed"}).ap50 < 60
    chosen = ("--classes", "renamed", "--class-map", f"{own_name}=renamed")
    status, output, _ = cli("check", "--victim", toy_spec, "--data", toy_data, *chosen)
    assert status == 0 and float(re.search(r"Clean AP50: +([\d.]+)", output)[1]) > 90


@pytest.mark.slow
def test_harden_tests_the_chosen_classes_and_advises_only_its_own_options(cli, toy, toy_spec, toy_data):
    name = art_od.load_dataset(toy_data).class_names[art_od.load_dataset(toy_data)[3].truth.labels[0]]
    command = ("defend", "harden", "--victim", toy_spec, "--data", toy_data, "--out", "hard.safetensors", "--steps", 1)
    status, _, errors = cli(*command, "--test-images", 2, "--classes", "unicorn")
    assert status == 2 and "unicorn" in errors and not Path("hard.safetensors").exists()
    status, output, _ = cli(*command, "--batch", 1, "--test-images", 2, "--classes", name)
    rows = json.loads(Path("hard-test/new/results.json").read_text())["rows"]
    assert status == 0 and {tuple(row["classes"]) for row in rows} == {(name,)}
    assert "could be chance" in " ".join(output.split())
    assert set(re.findall(r"--[a-z][a-z-]+", output)) <= flags_of("defend", "harden")


def test_without_the_hub_an_audit_names_the_command_that_takes_a_surrogate(toy, monkeypatch):
    from art_od.analyses.audit.measure import lacking_parts
    from art_od.estimators.backbones import fetched

    def unreachable(*_):
        raise UsageError("the hub cannot be reached")

    monkeypatch.setattr(hub, "fetch", unreachable)
    fetched.cache_clear()
    command, flag = re.search(r"`art-od (\S+) (\S+)`", lacking_parts(toy)["black_box"]).groups()
    assert flag in flags_of(command)


def test_a_subclass_of_the_corruption_is_named_by_what_ran(toy, toy_data):
    pytest.importorskip("imagecorruptions")

    class Darken(Corruption):
        def perturb(self, batch):
            return batch.images / 2

    result = art_od.evaluate(toy, [Darken, Corruption(toy, name="contrast")], toy_data, limit=1)
    own, library = result.rows
    assert (own["attack"], own["threat"], own["standard"]) == ("Darken", "any change by Darken", False)
    assert (library["corruption"], library["standard"]) == ("contrast", True) and "gaussian" not in json.dumps(own)
