"""`auto` on ONNX files as onnxruntime scores them, also after onnxruntime has converted them.

python benchmarks/shipped_files.py --data PATH [--limit N] [--queries N] [--form FORM] FILE...
"""

import argparse
import tempfile
from pathlib import Path

import onnx
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

import art_od


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--data", required=True)
    parser.add_argument("--limit", type=int)
    parser.add_argument("--queries", type=int, default=10)
    parser.add_argument("--form", choices=["float16", "float16-inside", "dynamic"])
    arguments = parser.parse_args()
    for file in arguments.files:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, file.name) if arguments.form else file
            if arguments.form in ("float16", "float16-inside"):
                onnx.save(convert_float_to_float16(onnx.load(file), keep_io_types=arguments.form != "float16"), path)
            elif arguments.form == "dynamic":
                quantization.quantize_dynamic(file, path, weight_type=quantization.QuantType.QUInt8)
            protocol = art_od.Protocol(queries=arguments.queries)
            (row,) = art_od.evaluate(
                f"onnx:{path}", "auto", arguments.data, limit=arguments.limit, protocol=protocol
            ).rows
        print(
            f"{file.stem}, {arguments.form or 'as it is'}, {row['images']} images, {row['queries']} queries: "
            f"AP50 {row['clean']['ap50']:.1f} to {row['adversarial']['ap50']:.2f}, "
            f"drop {row['ap50_drop']:.1f}, {row['seconds_per_image']:.2f} s an image",
            *row["warnings"],
            flush=True,
        )


if __name__ == "__main__":
    main()
