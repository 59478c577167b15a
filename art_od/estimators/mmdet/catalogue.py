"""From a name to a config file and the address of its official checkpoint."""

import functools
from dataclasses import dataclass
from pathlib import Path

import mmdet
import yaml

from art_od.core.classes import plain_spelling
from art_od.core.errors import UsageError, unknown_name

SHORT_NAMES = {
    "faster-rcnn-r50": "faster-rcnn_r50_fpn_1x_coco",
    "faster-rcnn-r101": "faster-rcnn_r101_fpn_1x_coco",
    "faster-rcnn-x101": "faster-rcnn_x101-64x4d_fpn_1x_coco",
    "yolov3-d53": "yolov3_d53_8xb8-ms-416-273e_coco",
    "yolov3-mobilenetv2": "yolov3_mobilenetv2_8xb24-ms-416-300e_coco",
    "retinanet-r50": "retinanet_r50_fpn_1x_coco",
    "retinanet-r101": "retinanet_r101_fpn_1x_coco",
    "libra-rcnn-r50": "libra-faster-rcnn_r50_fpn_1x_coco",
    "fcos-r50": "fcos_r50-caffe_fpn_gn-head_1x_coco",
    "fcos-r101": "fcos_r101-caffe_fpn_gn-head-1x_coco",
    "fcos-x101": "fcos_x101-64x4d_fpn_gn-head_ms-640-800-2x_coco",
    "detr-r50": "detr_r50_8xb2-150e_coco",
    "rtmdet-tiny": "rtmdet_tiny_8xb32-300e_coco",
    "rtmdet-m": "rtmdet_m_8xb32-300e_coco",
    "rtmdet-l": "rtmdet_l_8xb32-300e_coco",
    "rtmdet-x": "rtmdet_x_8xb32-300e_coco",
    "glip-t-a": "glip_atss_swin-t_a_fpn_dyhead_pretrain_obj365",
    "glip-t-b": "glip_atss_swin-t_b_fpn_dyhead_pretrain_obj365",
    "glip-t-c": "glip_atss_swin-t_c_fpn_dyhead_pretrain_obj365-goldg",
    "glip-t": "glip_atss_swin-t_fpn_dyhead_pretrain_obj365-goldg-cc3m-sub",
    "glip-l": "glip_atss_swin-l_fpn_dyhead_pretrain_mixeddata",
    "grounding-dino-t": "grounding_dino_swin-t_pretrain_obj365_goldg_cap4m",
    "grounding-dino-b": "grounding_dino_swin-b_pretrain_mixeddata",
    "ssd300": "ssd300_coco",
    "mask-rcnn-r50": "mask-rcnn_r50_fpn_1x_coco",
    "cascade-rcnn-r50": "cascade-rcnn_r50_fpn_1x_coco",
    "foveabox-r50": "fovea_r50_fpn_4xb4-1x_coco",
    "freeanchor-r50": "freeanchor_r50_fpn_1x_coco",
    "deformable-detr-r50": "deformable-detr_r50_16xb2-50e_coco",
}

_ROOT = Path(mmdet.__file__).parent / ".mim"


@dataclass(frozen=True)
class Model:
    config: Path
    checkpoint_url: str | None = None


def find_model(target: str) -> Model:
    """The model behind a short name, a name in mmdet's model index, or the path of a config file."""
    if (name := SHORT_NAMES.get(target, target)) in model_index():
        return model_index()[name]
    path = Path(target).expanduser()
    if path.is_file():
        return Model(path)
    if path.suffix == ".py" or path.name != target:
        raise UsageError(f"{target}: no such config file")
    raise unknown_name("mmdet model", target, [*SHORT_NAMES, *model_index()])


@functools.cache
def model_index() -> dict[str, Model]:
    """The configs that come with mmdet, by file name and by their name in its model index."""
    files = sorted(_ROOT.glob("configs/[!_]*/**/*.py"))
    by_spelling = {plain_spelling(file.stem): file for file in files}
    indexed: dict[str, Model] = {}
    for metafile in yaml.safe_load((_ROOT / "model-index.yml").read_bytes())["Import"]:
        for entry in yaml.safe_load((_ROOT / metafile).read_bytes()).get("Models", ()):
            listed, url = _ROOT / entry["Config"], entry.get("Weights")
            # The index misspells some paths.
            spellings = [by_spelling.get(plain_spelling(name)) for name in (listed.stem, entry["Name"])]
            if config := listed if listed.is_file() else next(filter(None, spellings), None):
                indexed[entry["Name"]] = model = Model(config, url if isinstance(url, str) else None)
                indexed.setdefault(config.stem, model)
    return {file.stem: Model(file) for file in files} | indexed
