"""The fixes that let mmdet run here, each against an independent result."""

import pickle
import subprocess
import sys
import warnings

import pytest
import torch
import transformers
from torch.nn.functional import conv2d, pad
from torch.testing import assert_close

from art_od import UsageError

pytest.importorskip("mmdet.version", reason="needs the mmdet extra")

from art_od.estimators.mmdet import compat, load


@pytest.mark.parametrize("package", ["mmengine", "mmcv", "mmdet"])
def test_a_missing_package_gives_the_install_command(monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(UsageError, match=rf"'{package}' is not installed.*pip install '\.\[mmdet\]'$"):
        compat.import_mmdet()


def test_too_new_an_mmcv_is_named(monkeypatch):
    monkeypatch.setattr("mmcv.__version__", "2.2.0")
    with pytest.raises(UsageError, match=r"3\.3\.0\) needs mmcv>=2\.0\.0rc4,<2\.2, but 2\.2\.0 is installed"):
        compat.import_mmdet()


def test_an_operator_that_we_lack_says_so():
    with pytest.raises(UsageError, match="'softnms', which needs a compiled mmcv"):
        compat.operators._missing("softnms")()


def test_nms_counts_the_last_pixel_when_asked(fixes):
    from mmcv.ops import nms

    boxes, scores = torch.tensor([[0.0, 0, 2, 2], [1, 0, 3, 2]]), torch.tensor([0.8, 0.9])  # IoU 1/3, or 1/2.
    assert [nms(boxes, scores, 0.4, offset)[1].tolist() for offset in (0, 1)] == [[1, 0], [1]]


def test_deformable_convolution_reads_the_first_values_of_larger_offsets(fixes):
    from mmcv.ops import deform_conv2d, modulated_deform_conv2d

    maps, weight = torch.randn(2, 4, 5, 6), torch.randn(3, 4, 3, 3)
    one_down = torch.tensor([1.0, 0]).repeat(9).view(1, 18, 1, 1).repeat(2, 1, 5, 6)
    expected = conv2d(pad(maps, (1, 1, 0, 2)), weight)
    assert_close(deform_conv2d(maps, one_down, weight, 1, 1), expected)
    offset, mask = (
        pad(values.flatten(1), (0, 3 * values[0].numel()), value=7).view(2, -1, 10, 12)
        for values in (one_down, torch.full((2, 9, 5, 6), 0.5))
    )
    channels_last = maps.contiguous(memory_format=torch.channels_last)
    assert_close(modulated_deform_conv2d(channels_last, offset, mask, weight, None, 1, 1), expected / 2)


def test_the_operators_for_cuda_match_mmdets_for_the_cpu(fixes):
    from mmcv.ops import multi_scale_deform_attn as attention
    from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss, sigmoid_focal_loss

    logits, labels = torch.randn(4, 3), torch.tensor([0, 3, 2, 3])
    assert_close(sigmoid_focal_loss(logits, labels), py_sigmoid_focal_loss(logits, torch.eye(4)[labels, :3]))
    value, shapes = torch.randn(1, 6, 2, 4), torch.tensor([[2, 3]])
    places, weights = torch.rand(1, 5, 2, 1, 3, 2), torch.rand(1, 5, 2, 1, 3)
    assert_close(
        attention.MultiScaleDeformableAttnFunction.apply(value, shapes, torch.tensor([0]), places, weights, 64),
        attention.multi_scale_deformable_attn_pytorch(value, shapes, places, weights),
    )


@torch.no_grad()
def test_grounding_dinos_phrases_do_not_see_each_other(tiny_bert, fixes):
    from mmdet.models.language_models import BertModel

    special = ["[CLS]", "[SEP]", ".", "?"]
    model = BertModel(str(tiny_bert), pad_to_max=False, use_sub_sentence_represent=True, special_tokens_list=special)
    alone = model.tokenizer("hot dog .", add_special_tokens=False, return_tensors="pt")
    expected = transformers.BertModel.from_pretrained(tiny_bert)(**alone).last_hidden_state
    assert_close(model.eval()(["person . hot dog . light ."])["hidden"][:, 3:6], expected, atol=1e-4, rtol=0)


@torch.no_grad()
def test_glips_text_layer_is_berts(fixes):
    from mmdet.models.utils.vlfuse_helper import BertEncoderLayer

    config = transformers.BertConfig(vocab_size=9, hidden_size=24, num_hidden_layers=1, initializer_range=0.5)
    bert, layer = transformers.BertModel(config).eval(), BertEncoderLayer(config).eval()
    layer.load_state_dict(bert.encoder.layer[0].state_dict())
    mask = torch.tensor([[1, 1, 1, 0, 0]])
    before, after = bert(torch.tensor([[1, 2, 3, 4, 5]]), mask, output_hidden_states=True).hidden_states
    found = layer({"visual": None, "lang": {"hidden": before, "masks": mask}})["lang"]["hidden"]
    assert_close(found, after, atol=1e-4, rtol=0)


def test_the_fixes_are_gone_after_a_prediction(small_config, picture):
    from mmengine.config import config

    filters = list(warnings.filters)
    assert len(load(small_config("faster-rcnn-r50"), weights="seeded").predict(picture)[0]["scores"])
    held = [sys.modules["mmcv.ops.roi_align"].roi_align, sys.modules["mmcv.ops.deform_conv"].deform_conv2d]
    assert not any((each.__module__ or "").startswith("art_od") for each in [*held, config.is_installed])
    assert "mmcv._ext" not in sys.modules and warnings.filters == filters


FRESH_PROCESS = """
import pickle, sys
import transformers as t
from transformers.models.bert import modeling_bert as bert

owners = [t.modeling_utils, bert, *t.BertModel.__mro__, *t.BertTokenizer.__mro__, bert.BertAttention, t.BertConfig]
before = [dict(vars(owner)) for owner in owners]
with open(sys.argv[1], "rb") as file:
    detector, picture, expected = pickle.load(file)
assert abs(detector.prompted(["dog"]).predict(picture)[0]["scores"][0] - expected) < 1e-4
for owner, old in zip(owners, before):
    changed = [name for name, value in vars(owner).items() if value is not old.get(name) and name[:2] != "__"]
    assert not changed, (owner, changed)
"""


@pytest.mark.slow
def test_a_worker_can_unpickle_a_detector_and_keeps_its_transformers(small_config, picture, tmp_path):
    detector = load(small_config("glip-t-b"), weights="seeded")
    expected = detector.prompted(["dog"]).predict(picture)[0]["scores"][0]
    (tmp_path / "job").write_bytes(pickle.dumps((detector, picture, expected)))
    done = subprocess.run([sys.executable, "-c", FRESH_PROCESS, tmp_path / "job"], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
