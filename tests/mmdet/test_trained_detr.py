"""Trained weights end to end: facebook/detr-resnet-50, moved into mmdet's DETR, against the transformers back end."""

import re

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from safetensors.torch import load_file
from transformers.image_transforms import get_size_with_aspect_ratio

import art_od

pytest.importorskip("mmdet.version", reason="needs the mmdet extra")

REPOSITORY = "facebook/detr-resnet-50"
RENAMES = [
    (r"^model\.backbone\.conv_encoder\.model\.", "backbone."),
    (r"^model\.input_projection\.", "neck.convs.0.conv."),
    (r"^model\.query_position_embeddings\.", "query_embedding."),
    (r"^model\.decoder\.layernorm\.", "decoder.post_norm."),
    (r"^model\.", ""),
    (r"self_attn_layer_norm", "norms.0"),
    (r"encoder_attn_layer_norm", "norms.1"),
    (r"^(encoder.*)final_layer_norm", r"\1norms.1"),
    (r"^(decoder.*)final_layer_norm", r"\1norms.2"),
    (r"\.self_attn\.", ".self_attn.attn."),
    (r"\.encoder_attn\.", ".cross_attn.attn."),
    (r"\.fc1\.", ".ffn.layers.0.0."),
    (r"\.fc2\.", ".ffn.layers.1."),
    (r"^class_labels_classifier", "bbox_head.fc_cls"),
    (r"^bbox_predictor\.layers\.0", "bbox_head.reg_ffn.layers.0.0"),
    (r"^bbox_predictor\.layers\.1", "bbox_head.reg_ffn.layers.1"),
    (r"^bbox_predictor\.layers\.2", "bbox_head.fc_reg"),
]
UNUSED_COCO_IDS = {0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83}


def in_mmdets_layout(weights):
    for old, new in RENAMES:
        weights = {re.sub(old, new, name): value for name, value in weights.items()}
    for name in [name for name in weights if ".q_proj." in name]:
        parts = [weights.pop(name.replace("q_proj", f"{letter}_proj")) for letter in "qkv"]
        weights[name.replace("q_proj.", "in_proj_")] = torch.cat(parts)
    for name in ("bbox_head.fc_cls.weight", "bbox_head.fc_cls.bias"):
        weights[name] = weights[name][[row for row in range(92) if row not in UNUSED_COCO_IDS]]
    return weights


def ap50(detector, folder, count):
    truth = COCO(next((folder / "annotations").glob("instances*.json")))
    category = {each["name"]: each["id"] for each in truth.cats.values()}
    images, results = sorted(truth.imgs)[:count], []
    for image in truth.loadImgs(images):
        picture = Image.open(folder / "val2017" / image["file_name"]).convert("RGB")
        # One resizes as OpenCV does and the other as Pillow does, so both get a picture that needs no resizing.
        height, width = get_size_with_aspect_ratio(picture.size[::-1], 800, 1333)
        pixels = np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR), np.float32)
        (found,) = detector.predict(pixels.transpose(2, 0, 1)[None] / 255)
        boxes = found["boxes"] * np.tile([picture.width / width, picture.height / height], 2)
        for (x1, y1, x2, y2), label, score in zip(boxes, found["labels"], found["scores"], strict=True):
            if (name := detector.class_names[label]) in category:
                box = [x1, y1, x2 - x1, y2 - y1]
                results.append({"image_id": image["id"], "category_id": category[name], "bbox": box, "score": score})
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.params.imgIds = images
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return 100 * evaluation.stats[1]


@pytest.mark.long
def test_ap50_matches_the_transformers_back_end(coco_path, tmp_path):
    torch.save(in_mmdets_layout(load_file(hf_hub_download(REPOSITORY, "model.safetensors"))), tmp_path / "detr.pth")
    specs = (f"mmdet:detr-r50,weights={tmp_path / 'detr.pth'}", f"hf:{REPOSITORY}")
    found, expected = (ap50(art_od.load_detector(spec, device="cpu"), coco_path, 12) for spec in specs)
    print(f"AP50 on 12 images: mmdet {found:.2f}, transformers {expected:.2f}")
    assert expected > 50
    assert found == pytest.approx(expected, abs=0.1)
