"""Clean AP50 of a transformers detector by its own processor and pycocotools, to compare with `art-od evaluate`.

    python benchmarks/agreement_hf.py --data coco/ [--limit N] google/owlvit-base-patch32

Nothing here uses art_od. Open-vocabulary models are prompted with the data's class names.
"""

import argparse
import contextlib
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from transformers.models.auto.modeling_auto import MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING_NAMES

THRESHOLD, MOST = 0.005, 100
Found = list[tuple[float, str, list[float]]]


def closed_set(name: str) -> Callable[[Image.Image], dict[str, Found]]:
    """A function from a picture to lists of (score, class name, corners), by the rule that made them."""
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    model = transformers.AutoModelForObjectDetection.from_pretrained(name)

    def detect(picture: Image.Image) -> dict[str, Found]:
        outputs = model(**processor(images=picture, return_tensors="pt"))
        found = processor.post_process_object_detection(outputs, THRESHOLD, [picture.size[::-1]])[0]
        return {"processor": rows(found, [model.config.id2label[label] for label in found["labels"].tolist()])}

    return detect


def open_vocabulary(name: str, classes: list[str]) -> Callable[[Image.Image], dict[str, Found]]:
    processor = transformers.AutoProcessor.from_pretrained(name)
    pipeline = transformers.pipeline("zero-shot-object-detection", name, device="cpu")

    def detect(picture: Image.Image) -> dict[str, Found]:
        outputs = pipeline.model(**processor(images=picture, text=[classes], return_tensors="pt"))
        size = torch.tensor([picture.size[::-1]])
        found = processor.post_process_grounded_object_detection(
            outputs, threshold=THRESHOLD, target_sizes=size, text_labels=[classes]
        )[0]
        results = {"processor": rows(found, found["text_labels"])}
        if pipeline.model.config.model_type.startswith("owl"):
            # The pipeline runs the model once per class. OWL scores classes independently, so one pass gives the same.
            shared = {"target_size": size, "pred_boxes": outputs.pred_boxes}
            passes = [
                {"candidate_label": label, "logits": outputs.logits[..., [index]], **shared}
                for index, label in enumerate(classes)
            ]
            listed = pipeline.postprocess(passes, threshold=THRESHOLD, top_k=MOST)
            results["pipeline"] = [(each["score"], each["label"], list(each["box"].values())) for each in listed]
        return results

    return detect


def rows(found: dict[str, Any], names: list[str]) -> Found:
    return sorted(zip(found["scores"].tolist(), names, found["boxes"].tolist(), strict=True), reverse=True)[:MOST]


def ap50(truth: COCO, image_ids: list[int], results: list[dict[str, Any]]) -> float:
    if not results:
        return 0.0
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
        evaluation.params.imgIds = image_ids
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return 100 * evaluation.stats[1]


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="hub repository or saved folder")
    parser.add_argument("--data", type=Path, required=True, help="folder with annotations/ and val2017/")
    parser.add_argument("--limit", type=int, help="the first N images in id order")
    arguments = parser.parse_args()

    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(arguments.data / "annotations" / "instances_val2017.json")
    category_ids = {category["name"]: key for key, category in sorted(truth.cats.items())}
    image_ids = sorted(truth.imgs)[: arguments.limit]
    model_type = transformers.AutoConfig.from_pretrained(arguments.model).model_type
    prompted = model_type in MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING_NAMES
    detect = open_vocabulary(arguments.model, list(category_ids)) if prompted else closed_set(arguments.model)

    results: dict[str, list[dict[str, Any]]] = {}
    for image_id in image_ids:
        picture = Image.open(arguments.data / "val2017" / truth.imgs[image_id]["file_name"]).convert("RGB")
        for rule, found in detect(picture).items():
            results.setdefault(rule, []).extend(
                {"image_id": image_id, "category_id": category_ids[name], "bbox": [x, y, u - x, v - y], "score": score}
                for score, name, (x, y, u, v) in found
                if name in category_ids
            )
    for rule, records in results.items():
        print(f"{arguments.model}, {rule}: AP50 {ap50(truth, image_ids, records):.2f} on {len(image_ids)} images")


if __name__ == "__main__":
    main()
