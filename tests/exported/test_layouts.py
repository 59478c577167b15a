"""Outputs shaped as each exporter writes them, with one object whose place and score are known."""

import numpy as np
import pytest
import torch
from torch import nn

import art_od
from art_od import UsageError
from tests.exported.converting import exported

onnx = pytest.importorskip("onnx")
pytestmark = pytest.mark.filterwarnings("ignore")

CORNERS = [16, 24, 48, 88]
CENTRE_FORM = [32, 56, 32, 64]
ULTRALYTICS = {"task": "detect", "stride": 32, "imgsz": [320, 320]}


class Constant(nn.Module):
    def __init__(self, output):
        super().__init__()
        self.register_buffer("output", torch.as_tensor(output, dtype=torch.float32))

    def forward(self, pixels):
        return self.output * (1 + 1e-12 * pixels.float().mean())


@pytest.fixture
def file_of(tmp_path):
    def write(module, side, *, dtype=torch.float32, axes=None, **metadata):
        path = tmp_path / "model.onnx"
        example = torch.zeros(1, 3, side, side, dtype=dtype)
        spec = exported(module, (example,), path, input_names=["images"], dynamic_axes=axes)
        model = onnx.load(path)
        onnx.helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
        onnx.save(model, path)
        return spec

    return write


def best(spec, side):
    found = art_od.load_detector(spec, device="cpu").predict(np.zeros((1, 3, side, side), np.float32))[0]
    return found["boxes"][0].round().tolist(), round(float(found["scores"][0]), 3), int(found["labels"][0])


def grid_rows(side, width, anchors=1):
    """A faint box on each cell of three levels."""
    cells = [(x + s / 2, y + s / 2) for s in (8, 16, 32) for y in range(0, side, s) for x in range(0, side, s)]
    rows = torch.full((anchors * len(cells), width), 0.001)
    rows[:, :2] = torch.tensor(cells).repeat(anchors, 1)
    rows[:, 2:4] = 8
    return rows


@pytest.mark.parametrize("names", [{0: "drone"}, {0: "cat", 1: "dog"}])
@pytest.mark.parametrize("metadata", [{"end2end": True}, {"args": {"nms": True}}, {}])
def test_300_final_rows_at_320_are_no_grid(file_of, names, metadata):
    """A level of stride 32 with three anchors has as many."""
    rows = torch.zeros(1, 300, 6)
    rows[0, 0] = torch.tensor([*CORNERS, 0.9, len(names) - 1])
    spec = file_of(Constant(rows), 320, names=names, **ULTRALYTICS, **metadata)
    assert best(spec, 320) == (CORNERS, 0.9, len(names) - 1)


def test_where_two_layouts_fit_the_user_is_asked(file_of):
    with pytest.raises(UsageError, match=r"fit the layouts .*yolov5.*yolox; choose one"):
        art_od.load_detector(file_of(Constant(grid_rows(96, 8)[None]), 96))


@pytest.mark.parametrize(("metadata", "score"), [({}, 0.8), ({"stride": 32}, 0.4)], ids=["yolov7", "yolov5"])
def test_only_yolov7_scores_its_one_class_by_objectness(file_of, metadata, score):
    rows = grid_rows(96, 6, anchors=3)
    rows[:, 5] = 0.5
    rows[7] = torch.tensor([*CENTRE_FORM, 0.8, 0.5])
    assert best(file_of(Constant(rows[None]), 96, **metadata) + ",classes=rat", 96) == (CORNERS, score, 0)


def test_yolov7s_final_rows_start_with_the_image(file_of):
    rows = [[0, *CORNERS, 2, 0.7], [0, 1, 2, 30, 40, 0, 0.3]]
    assert best(file_of(Constant(rows), 96), 96) == (CORNERS, 0.7, 2)


@pytest.mark.parametrize("unit", [1, 96], ids=["pixels", "shares"])
@pytest.mark.parametrize("family", ["yolov5", "yolov8"])
def test_boxes_may_be_shares_of_the_input(file_of, family, unit):
    if family == "yolov5":
        rows = grid_rows(96, 7, anchors=3)
        rows[7] = torch.tensor([*CENTRE_FORM, 1, 0, 0.6])
    else:
        rows = grid_rows(96, 6)
        rows[7] = torch.tensor([*CENTRE_FORM, 0, 0.6])
    rows[:, :4] /= unit
    assert best(file_of(Constant((rows if family == "yolov5" else rows.T)[None]), 96), 96) == (CORNERS, 0.6, 1)


class Brightness(nn.Module):
    """One final row, whose score is the mean of a signed input."""

    def forward(self, pixels):
        score = (pixels.float().mean() + 128) / 255
        return torch.cat([torch.tensor(CORNERS).float(), score[None], torch.zeros(1)])[None, None]


@pytest.mark.parametrize("level", [51, 204])
def test_a_signed_input_gets_each_level_less_128(file_of, level):
    detector = art_od.load_detector(file_of(Brightness(), 96, dtype=torch.int8), device="cpu")
    (found,) = detector.predict(np.full((1, 3, 96, 96), level / 255, np.float32))
    assert found["scores"] == pytest.approx([level / 255])


class Cells(nn.Module):
    def forward(self, pixels):
        levels = [nn.functional.avg_pool2d(pixels, stride).flatten(2) for stride in (8, 16, 32)]
        return (torch.cat(levels, 2).repeat(1, 2, 1) / 255).transpose(1, 2)


def test_an_assumed_size_is_in_the_notes(file_of):
    spec = file_of(Cells(), 96, axes={"images": {2: "height", 3: "width"}}) + ",layout=yolox"
    assert any("640x640 was assumed" in note for note in art_od.load_detector(spec).loading_notes)
    assert not any("size" in note for note in art_od.load_detector(f"{spec},size=416").loading_notes)


def test_nanodet_plus_is_stretched_as_it_was_trained(file_of):
    rows = torch.full((1, 256 + 64 + 16 + 4, 3 + 32), 0.01)
    rows[..., 3:] = torch.linspace(-4, 4, 32)
    detector = art_od.load_detector(file_of(Constant(rows), 128))
    assert (detector.layout_name, detector.preparation.fit) == ("nanodet-plus", "stretch")


@pytest.mark.parametrize("scheme", ["onnx", "torchscript", "tuned"])
def test_a_git_lfs_pointer_is_named(tmp_path, scheme):
    path = tmp_path / "model"
    path.write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 998169\n")
    with pytest.raises(UsageError, match=r"Git LFS pointer.*lfs: true"):
        art_od.load_detector(f"{scheme}:{path}")
