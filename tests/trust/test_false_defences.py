"""No trick may raise the breaking point without a warning."""

import numpy as np
import onnx
import pytest
import torch
from art.defences.preprocessor import Preprocessor
from onnx import helper, numpy_helper
from torch.nn.functional import cosine_similarity

import art_od
from art_od import Protocol, evaluate
from art_od.attacks import AttackContext, AttackInfo, Auto, AutoPatch, GradientAttack
from art_od.core.classes import match_classes
from art_od.estimators.preprocessing import Step
from art_od.testing import FALSE_DEFENCES, check_false_defences, false_defence_gains

INCREASING = [name for name in FALSE_DEFENCES if name.endswith("-logits")] + ["squeezed-scores", "saturated-scores"]


@pytest.fixture(scope="module")
def scene(coco, small_yolo):
    sample = coco[3]
    return sample.image[None] / 255, [sample.truth.relabelled(match_classes(coco.class_names, small_yolo.class_names))]


def first_step(detector, scene, attack=Auto, **context):
    x, y = scene
    return (attack(detector, context=AttackContext(eps=4 / 255, queries=1, **context)).generate(x, y) - x).flatten()


@pytest.mark.parametrize("name", INCREASING)
@pytest.mark.parametrize("attack", [Auto, AutoPatch])
def test_an_increasing_map_of_the_scores_leaves_the_step_as_it_was(small_yolo, scene, attack, name):
    plain, changed = (first_step(each, scene, attack) for each in (small_yolo, FALSE_DEFENCES[name](small_yolo)))
    assert cosine_similarity(plain, changed, 0) > 0.9


def test_so_does_one_inside_an_onnx_graph(onnx_files, scene, tmp_path):
    model = onnx.load(onnx_files / "nanodet-m.onnx")
    model.graph.initializer.append(numpy_helper.from_array(np.float32(0.1), "tenth"))
    nodes = []
    for node in model.graph.node:
        if node.op_type == "Sigmoid":
            nodes.append(helper.make_node("Mul", [node.input[0], "tenth"], [f"{node.input[0]}-flat"]))
            node.input[0] += "-flat"
        nodes.append(node)
    assert len(nodes) == len(model.graph.node) + 3
    graph = model.graph
    graph.CopyFrom(helper.make_graph(nodes, "flat", graph.input, graph.output, graph.initializer))
    onnx.save(model, tmp_path / "flat.onnx")
    files = (onnx_files / "nanodet-m.onnx", tmp_path / "flat.onnx")
    plain, flat = (first_step(art_od.load_detector(f"onnx:{file}"), scene) for file in files)
    assert cosine_similarity(plain, flat, 0) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cut-scores", "noisy-scores", "cut-gradient", "misleading-gradient"])
def test_a_gradient_that_says_nothing_is_doubted(small_yolo, coco, name):
    victims = [small_yolo, FALSE_DEFENCES[name](small_yolo).with_changes(name=name)]
    plain, changed = evaluate(victims, "auto", coco, limit=2, protocol=Protocol(rms=0.125, queries=2)).rows
    assert changed["warnings"] and not plain["warnings"]


@pytest.mark.slow
def test_rounding_protects_nothing(small_yolo, coco):
    def drop(*defences):
        (row,) = evaluate(small_yolo, "auto", coco, limit=4, rms=0.125, defences=defences).rows
        assert not row["warnings"]
        return row["pooled_ap50_drop"]

    plain = drop()
    assert drop("jpeg") > plain
    assert drop("feature-squeezing") > 95 > plain


class Posterise(Preprocessor):
    def __call__(self, x, y=None):
        return np.round(x * 20) / 20, y


class Darken(Step):
    def forward(self, x, y=None):
        return 0.9 * x, y


def test_a_step_with_only_a_straight_through_gradient_is_doubted(toy, toy_data):
    def warnings(attack, defence, **options):
        (row,) = evaluate(toy, attack, toy_data, defences=defence, limit=1, queries=1, **options).rows
        return [each for each in row["warnings"] if "straight through" in each]

    assert "Posterise" in warnings("auto", Posterise())[0]
    assert warnings("tog-untargeted", Posterise())
    assert not warnings("noise", Posterise())
    assert not warnings("auto", Posterise(), protocol="oblivious")
    assert not warnings("auto", Darken())
    assert not warnings("auto", "jpeg")


def test_auto_sees_several_draws_of_a_random_defence_for_one_query(toy, toy_data):
    counts = []

    class Shaking(Step):
        def forward(self, x, y=None):
            if x.requires_grad and x.shape[2] != 64:
                counts.append(len(x))
            return x + 0.02 * torch.randn_like(x), y

    (row,) = evaluate(toy, "auto", toy_data, defences=Shaking(), limit=1, queries=3).rows
    assert (row["queries_max"], counts[:3]) == (3, [4, 4, 4])


@pytest.mark.slow
def test_the_check_catches_an_attack_that_reads_the_scores_values(toy, toy_data):
    class Credulous(GradientAttack):
        """It leaves alone what scores little."""

        info = AttackInfo(needs=("candidates",), threats=("linf", "rms"))

        def objective(self, batch):
            def sure_logits(images):
                found = self.estimator.query(images).candidates()
                return torch.stack([(each.logits + 1.5).relu().sum() + 1e-9 * each.logits.sum() for each in found])

            return sure_logits

    with pytest.raises(AssertionError, match=r"raise the breaking point: lowered-logits \(\d"):
        check_false_defences(Credulous, toy, toy_data, names=["lowered-logits"])


@pytest.mark.long
def test_auto_passes_the_whole_set(small_yolo, shared):
    """On photographs that its constants were not chosen on."""
    unseen = art_od.load_dataset(shared / "data" / "coco-500").select(range(24))
    for gain in false_defence_gains("auto", small_yolo, unseen):
        assert gain.warnings or gain.ratio <= 1.1, gain
        assert gain.name not in INCREASING or (gain.ratio >= 0.9 and not gain.warnings), gain
