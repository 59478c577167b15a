"""Does a faint attack take as much from an int8 copy as from its float original?

python -m benchmarks.int8 --data PATH --calibration PATH [--limit 24] [--rms 0.125] FILE...
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import art_od
from tests.exported.converting import converted

_CALIBRATION_IMAGES = 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--data", required=True)
    parser.add_argument("--calibration", required=True)
    parser.add_argument("--limit", type=int, default=24)
    parser.add_argument("--rms", type=float, default=0.125)
    arguments = parser.parse_args()
    samples = art_od.load_dataset(arguments.calibration).select(range(_CALIBRATION_IMAGES))
    for file in arguments.files:
        original: Any = art_od.load_detector(f"onnx:{file}", device="cpu")
        examples = [original.preparation.apply(sample.image[None] / 255).pixels for sample in samples]
        with tempfile.TemporaryDirectory() as folder:
            copy = converted(file, "pairs", Path(folder), examples)
            victims = [f"onnx:{file},label=float32", f"onnx:{copy},label=int8"]
            result = art_od.evaluate(victims, "auto", arguments.data, limit=arguments.limit, rms=arguments.rms)
        for row in result.rows:
            figures = f"{row['clean']['pooled_ap50']:.1f} | {row['pooled_ap50_drop']:.1f}"
            print(f"| {file.stem}, {row['victim']} | {figures} |", *row["warnings"], flush=True)


if __name__ == "__main__":
    main()
