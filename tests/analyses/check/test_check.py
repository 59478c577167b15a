import pytest
from PIL import Image

import art_od
from art_od.estimators.exported.class_names import COCO

WITH_FACES = {5001, 18575, 25603, 151938, 166918, 168974, 181303, 184324, 192699, 229358}


def test_the_command_describes_a_sound_detector(cli, onnx_files, coco_path):
    status, output, _ = cli(
        "check", "--victim", f"onnx:{onnx_files}/fastestdet.onnx", "--data", coco_path, "--limit", 16
    )
    assert status == 0 and "loaded rightly" in output
    for expected in (
        "layout=fastestdet,size=352x352",
        "with onnxruntime is 100.000%",
        "Gradient:     it reaches",
        "Clean AP50:",
    ):
        assert expected in output
    assert Image.open(output.partition("Picture:")[2].split()[0]).width > 300


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spec", "annotated", "advice"),
    [
        ("fastestdet.onnx,std=1", True, "use std=255 in"),
        ("yolox-nano.onnx,std=255", False, "use std=1 in"),
        ("ultraface-rfb.onnx,mean=0,std=1", False, "use mean=127,std=128 in"),
        (f"fastestdet.onnx,classes={','.join(sorted(COCO))}", True, "label 0 (airplane) lies on person"),
    ],
    ids=["std", "std without data", "faces", "classes"],
)
def test_it_names_the_option_that_would_help(onnx_files, coco, tmp_path, spec, annotated, advice):
    for record in coco.records:
        if record.id in WITH_FACES:
            Image.fromarray(coco.read(record).permute(1, 2, 0).numpy()).save(tmp_path / f"{record.id}.bmp")
    data = coco if annotated else tmp_path
    (problem,) = art_od.check(f"onnx:{onnx_files}/{spec}", data, limit=10).problems
    assert advice in problem


@pytest.mark.slow
@pytest.mark.parametrize("first", [0, 4, 8])
def test_four_images_get_no_advice_but_to_give_more(onnx_files, coco, first):
    checkup = art_od.check(f"onnx:{onnx_files}/fastestdet.onnx", coco.select(range(first, first + 4)))
    assert checkup.needs_more_images and all("more images" in problem for problem in checkup.problems)


def test_a_detector_that_finds_little_in_the_bundled_photographs_asks_for_more(onnx_files):
    (problem,) = art_od.check(f"onnx:{onnx_files}/yolox-nano.onnx,std=255").problems
    assert "more images" in problem


def test_a_cut_gradient_is_a_problem(toy, toy_data):
    toy.model.register_forward_pre_hook(lambda _, inputs: tuple(each.detach() for each in inputs))
    for layer in toy.model.children():
        layer.register_forward_pre_hook(lambda _, inputs: tuple(each.detach() for each in inputs))
    assert "gradient is missing" in art_od.check(toy, toy_data).problems[0]


def test_evaluate_points_to_it_when_little_is_found(cli, onnx_files, coco_path):
    options = ("--attack", "noise", "--data", coco_path, "--limit", 2)
    assert "art-od check" in cli("evaluate", "--victim", f"onnx:{onnx_files}/yolox-nano.onnx,std=255", *options)[1]
    assert "art-od check" not in cli("evaluate", "--victim", f"onnx:{onnx_files}/yolox-nano.onnx", *options)[1]
