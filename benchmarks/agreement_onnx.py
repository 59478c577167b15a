"""The clean AP of ONNX files by art-od, beside onnxruntime, OpenCV and pycocotools as each family validates.

python benchmarks/agreement_onnx.py --data COCO_FOLDER [--limit N] FILE...

A file's name must start with its family: fastestdet, nanodet, yolox, picodet or deimv2.
"""

import argparse
import contextlib
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import onnxruntime
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy.special import expit, softmax

import art_od

FLOOR = art_od.Protocol.score_threshold
"""In place of NanoDet's own 0.05, since the protocol scores every detector down to one floor."""
MEAN = np.array([123.675, 116.28, 103.53], np.float32)
STD = np.array([58.395, 57.12, 57.375], np.float32)


class Found(NamedTuple):
    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray


def run(session: Any, pixels: np.ndarray, **others: np.ndarray) -> list[np.ndarray]:
    name = next(each.name for each in session.get_inputs() if len(each.shape) == 4)
    return session.run(None, {name: np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32), **others})


def side_of(session: Any) -> int:
    return next(each.shape[2] for each in session.get_inputs() if len(each.shape) == 4)


def grid(side: int, strides: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's column and row, and its stride."""
    cells = np.array([(x, y, step) for step in strides for y in range(side // step) for x in range(side // step)])
    return cells[:, :2], cells[:, 2:]


def suppressed(boxes: np.ndarray, scores: np.ndarray, floor: float, iou: float, *, every_label: bool) -> Found:
    """OpenCV's NMS within each class, of the pairs of a box and a label that score above `floor`."""
    is_kept = scores > floor
    if not every_label:
        is_kept &= np.arange(scores.shape[1]) == scores.argmax(1)[:, None]
    rows, labels = is_kept.nonzero()
    sized = np.hstack([boxes[rows, :2], boxes[rows, 2:] - boxes[rows, :2]])
    chosen = cv2.dnn.NMSBoxesBatched(sized.tolist(), scores[rows, labels].tolist(), labels.tolist(), 0, iou)
    kept = np.array(chosen, np.int64)
    return Found(boxes[rows][kept], scores[rows, labels][kept], labels[kept])


def fastestdet(session: Any, bgr: np.ndarray) -> Found:
    """After `utils/datasets.py`, `utils/tool.py` and `utils/evaluation.py`."""
    side = side_of(session)
    (maps,) = run(session, cv2.resize(bgr, (side, side), interpolation=cv2.INTER_LINEAR) / 255)
    rows = maps[0].reshape(maps.shape[1], -1).T
    centres = (grid(side, (16,))[0] + np.tanh(rows[:, 1:3])) * 16 / side
    halves = expit(rows[:, 3:5]) / 2
    boxes = np.hstack([centres - halves, centres + halves]) * (bgr.shape[1::-1] * 2)
    return suppressed(boxes, rows[:, :1] ** 0.6 * rows[:, 5:] ** 0.4, 0.001, 0.45, every_label=False)


def nanodet(session: Any, bgr: np.ndarray) -> Found:
    """After `data/transform/warp.py` and `model/head/gfl_head.py`."""
    side = side_of(session)
    size = np.array(bgr.shape[1::-1])
    ratio = side / size.max()
    shift = (side - ratio * size) / 2
    warp = np.array([[ratio, 0, shift[0]], [0, ratio, shift[1]], [0, 0, 1]])
    outputs = run(session, (cv2.warpPerspective(bgr, warp, (side, side)) - MEAN[::-1]) / STD[::-1])
    places, strides = grid(side, (8, 16, 32))
    distances = softmax(np.vstack(outputs[3:]).reshape(-1, 4, 8), 2) @ np.arange(8) * strides
    centres = (places + 0.5) * strides
    boxes = np.hstack([centres - distances[:, :2], centres + distances[:, 2:]]).clip(0, side)
    scores = np.vstack(outputs[:3])
    floor = max(FLOOR, np.sort(scores, None)[-2000])  # OpenCV's NMS is slow on more, and only 100 are kept.
    found = suppressed(boxes, scores, floor, 0.6, every_label=True)
    boxes = ((found.boxes - np.tile(shift, 2)) / ratio).clip(0, np.tile(size, 2))
    return Found(boxes[:100], found.scores[:100], found.labels[:100])


def yolox(session: Any, bgr: np.ndarray) -> Found:
    """After `data/data_augment.py`, `utils/boxes.py` and `exp/yolox_base.py`."""
    side = side_of(session)
    ratio = side / max(bgr.shape[:2])
    height, width = (int(each * ratio) for each in bgr.shape[:2])
    canvas = np.full((side, side, 3), 114, np.uint8)
    canvas[:height, :width] = cv2.resize(bgr, (width, height), interpolation=cv2.INTER_LINEAR)
    rows = run(session, canvas)[0][0]
    places, strides = grid(side, (8, 16, 32))
    centres = (rows[:, :2] + places) * strides
    halves = np.exp(rows[:, 2:4]) * strides / 2
    boxes = np.hstack([centres - halves, centres + halves]) / ratio
    return suppressed(boxes, rows[:, 4:5] * rows[:, 5:], 0.01, 0.65, every_label=False)


def picodet(session: Any, bgr: np.ndarray) -> Found:
    """After `configs/picodet/_base_/picodet_320_reader.yml`. Its NMS is in the graph."""
    side = side_of(session)
    pixels = cv2.resize(bgr[..., ::-1], (side, side), interpolation=cv2.INTER_CUBIC)
    rows, _ = run(session, (pixels - MEAN) / STD, scale_factor=side / np.array([bgr.shape[:2]], np.float32))
    return Found(rows[:, 2:], rows[:, 1], rows[:, 0].astype(int))


def deimv2(session: Any, bgr: np.ndarray) -> Found:
    """After the validation loader of D-FINE, on which it builds: torchvision resizes a picture of Pillow's."""
    side = side_of(session)
    pixels = np.array(Image.fromarray(bgr[..., ::-1]).resize((side, side), Image.Resampling.BILINEAR))
    labels, boxes, scores = run(session, pixels / 255, orig_target_sizes=np.array([bgr.shape[1::-1]], np.int64))
    return Found(boxes[0], scores[0], labels[0])


FAMILIES = {each.__name__: each for each in (fastestdet, nanodet, yolox, picodet, deimv2)}


def pipeline_of(file: Path) -> Callable[[np.ndarray], Found]:
    """From a picture as OpenCV reads it to the detections of the file's family."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    family = FAMILIES[file.stem.partition("-")[0]]
    return lambda bgr: family(session, bgr)


def own_validation(file: Path, folder: Path, ids: list[int]) -> tuple[float, float]:
    """AP50 and AP."""
    pipeline = pipeline_of(file)
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO(next(folder.glob("annotations/instances_*.json")))
        categories = sorted(coco.getCatIds())
        results = []
        for image in coco.loadImgs(ids):
            bgr = cv2.imread(str(next(folder.glob(f"*/{image['file_name']}"))))
            assert bgr is not None
            found = pipeline(bgr)
            for (x1, y1, x2, y2), score, label in zip(*(each.tolist() for each in found), strict=True):
                box = [x1, y1, x2 - x1, y2 - y1]
                results.append({"image_id": image["id"], "category_id": categories[label], "bbox": box, "score": score})
        evaluation = COCOeval(coco, coco.loadRes(results), "bbox")
        evaluation.params.imgIds = ids
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return 100 * evaluation.stats[1], 100 * evaluation.stats[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--data", required=True, type=Path)
    parser.add_argument("--limit", type=int)
    arguments = parser.parse_args()
    ids = [int(record.id) for record in art_od.load_dataset(arguments.data).records[: arguments.limit]]
    print("| File | AP50: art-od | AP50: own validation | AP: art-od | AP: own validation |")
    print("| --- | --- | --- | --- | --- |")
    for file in arguments.files:
        ap50, ap = own_validation(file, arguments.data, ids)
        (row,) = art_od.evaluate(f"onnx:{file}", [], arguments.data, limit=arguments.limit).rows
        ours = row["clean"]
        print(f"| {file.stem} | {ours['ap50']:.2f} | {ap50:.2f} | {ours['ap']:.2f} | {ap:.2f} |", flush=True)


if __name__ == "__main__":
    main()
