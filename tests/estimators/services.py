"""What detection services answer."""

import base64
import io
import json

import numpy as np
from PIL import Image

TOKEN = "s3cr3t/t0ken+"


def ok(content):
    return 200, {"Content-Type": "application/json"}, [json.dumps(content).encode()]


def service(detector, api="huggingface", threshold=0.005):
    """Replies as each service's documents show them."""

    def answer(request, body):
        least = threshold
        if api == "huggingface":
            content = json.loads(body)
            body, least = content["inputs"], max(threshold, content["parameters"].get("threshold", 0.5))
        picture = Image.open(io.BytesIO(base64.b64decode(body) if api in ("huggingface", "roboflow") else body))
        assert picture.format == "PNG"
        (found,) = detector.predict(np.float32(picture).transpose(2, 0, 1)[None] / 255)
        rows = zip(found["boxes"].tolist(), found["labels"], found["scores"].tolist(), strict=True)
        rows = [(box, detector.class_names[label], score) for box, label, score in rows if score > least]
        if api == "torchserve":
            return ok([{name: box, "score": score} for box, name, score in rows])
        if api in ("huggingface", "raw"):
            keys = ("xmin", "ymin", "xmax", "ymax")
            return ok([{"score": s, "label": name, "box": dict(zip(keys, box, strict=True))} for box, name, s in rows])
        boxes = [
            {"x": (a + c) / 2, "y": (b + d) / 2, "width": c - a, "height": d - b, "confidence": score, "class": name}
            for (a, b, c, d), name, score in rows
        ]
        return ok({"image": {"width": picture.width, "height": picture.height}, "predictions": boxes})

    return answer
