"""Official configs made cheap, and MMDetection's own way of running them, to compare with."""

import copy

import numpy as np
import torch
from mmcv.transforms import Compose
from mmengine import Config

from art_od.estimators.mmdet import compat
from art_od.estimators.mmdet.catalogue import find_model
from art_od.estimators.mmdet.compat.configs import sections

PROMPT = ("person", "traffic light", "hot dog", "cat")


def official(name):
    return Config.fromfile(find_model(name).config)


def shrunk(name, bert):
    config = official(name).to_dict()
    model, dataset = config["model"], config["test_dataloader"]["dataset"]
    backbone, neck = model["backbone"], (model["neck"][0] if isinstance(model["neck"], list) else model["neck"])
    if backbone["type"] == "ResNet":
        backbone.update(base_channels=8, stem_channels=8)
        neck["in_channels"] = [channels // 8 for channels in neck["in_channels"]]
    if backbone["type"] == "SwinTransformer":
        backbone.update(embed_dims=24, depths=[2, 1, 1, 1])
        neck["in_channels"] = [48, 96, 192]
    smaller = {"stacked_convs": 1, "num_layers": 2, "num_queries": 30, "feedforward_channels": 64, "num": 32}
    smaller |= {"fc_out_channels": 32, "name": str(bert), "lang_model_name": str(bert)}
    for section in sections(model):
        section.update({key: value for key, value in smaller.items() if key in section})
        if "max_per_img" in section:
            section["max_per_img"] = 30
    if model["type"] == "GLIP":
        model["bbox_head"]["num_dyhead_blocks"] = 1
    if "language_model" in model:
        dataset["metainfo"] = {"classes": PROMPT}
    for step in dataset["pipeline"]:
        if "Resize" in step["type"] and step["keep_ratio"]:
            # OpenCV resizes floats without rounding them, so that the results can be compared closely.
            step.update(scale=(96, 96) if len(set(step["scale"])) == 1 else (120, 72), backend="cv2")
        if step["type"] == "Pad":
            step["size"] = (96, 96)
    return {"model": model, "test_dataloader": {"dataset": dataset}}


def as_bgr(picture):
    return np.ascontiguousarray((picture[0].permute(1, 2, 0).flip(2) * 255).round().byte().numpy())


def through_pipeline(config, image, *, before_packing=(), **fields):
    """What mmdet's test pipeline makes of a BGR array, and of any annotations in `fields`."""
    steps = [step for step in config.test_dataloader.dataset.pipeline if not step["type"].startswith("Load")]
    steps = [{"type": "LoadImageFromNDArray"}, *copy.deepcopy(steps[:-1]), *before_packing, steps[-1]]
    return Compose([{**step, "_scope_": "mmdet"} for step in steps])({"img": image, "img_id": 0, **fields})


class Reference:
    """The model that `mmdet.apis` builds from the same file, with the detector's weights."""

    @compat.applied()
    def __init__(self, path, detector):
        from mmdet.apis import init_detector

        config = Config.fromfile(path)
        self.is_glip = config.model.type == "GLIP"
        # What mmdet itself lacks in order to run at all.
        if self.is_glip:
            trained = official("glip_atss_swin-t_a_fpn_dyhead_16xb2_ms-2x_funtune_coco").model
            config.model.bbox_head.update(loss_cls=trained.bbox_head.loss_cls, loss_bbox=trained.bbox_head.loss_bbox)
            config.model.train_cfg = trained.train_cfg
        if config.model.type == "GroundingDINO":
            config.model.train_cfg = official("grounding_dino_swin-t_finetune_16xb2_1x_coco").model.train_cfg
        self.model = init_detector(config, palette="random", device="cpu").requires_grad_(False)
        if type(getattr(self.model, "bbox_head", None)).__name__ == "SSDHead":
            self.model.bbox_head.loss_cls = None
        missing, spare = self.model.load_state_dict(detector.model.state_dict(), strict=False)
        assert not spare
        assert all(name.startswith("roi_head.mask_head") for name in missing)
        self.text = {"text": PROMPT, "custom_entities": True} if "language_model" in config.model else {}

    def prepare(self, picture, **fields):
        data = through_pipeline(self.model.cfg, as_bgr(picture), **self.text, **fields)
        pixels = data["inputs"].float().requires_grad_()
        return pixels, self.model.data_preprocessor({"inputs": [pixels], "data_samples": [data["data_samples"]]})

    @compat.applied()
    def predict(self, picture):
        with torch.no_grad():
            return self.model(**self.prepare(picture)[1], mode="predict")[0].pred_instances

    @compat.applied()
    def loss(self, picture, target):
        """The loss terms, and the resized pixels that they can be differentiated in."""
        from mmdet.structures.bbox import HorizontalBoxes

        model = copy.deepcopy(self.model)
        if hasattr(model, "roi_head"):
            model.roi_head.mask_head = None
        for module in model.modules():
            is_random = any(word in type(module).__name__ for word in ("Norm", "Drop", "Attention"))
            module.training = not is_random
        for _ in range(2):  # Libra R-CNN's first loss is unlike all that follow.
            pixels, batch = self.prepare(
                picture,
                gt_bboxes=HorizontalBoxes(target.boxes.clone()),
                gt_bboxes_labels=target.labels.numpy(),
                gt_ignore_flags=np.zeros(len(target), bool),
                before_packing=[{"type": "GTBoxSubOne_GLIP"}] * self.is_glip,
            )
            torch.manual_seed(0)
            np.random.seed(0)
            _, terms = model.parse_losses(model(**batch, mode="loss"))
        return {name: value for name, value in terms.items() if "loss" in name and name != "loss"}, pixels
