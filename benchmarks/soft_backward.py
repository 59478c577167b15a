"""AP50 after `auto`, with the exact gradient and with the soft backward pass.

python benchmarks/soft_backward.py --data PATH [--every N] SPEC...
"""

import argparse
from unittest import mock

import art_od
from art_od.attacks.auto import white_box
from art_od.attacks.bases.soft_backward import SoftBackward


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("victims", nargs="+")
    parser.add_argument("--data", required=True)
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--first", type=int, default=0)
    arguments = parser.parse_args()
    data = art_od.load_dataset(arguments.data)
    data = data.select(range(arguments.first, len(data), arguments.every))
    protocols = [art_od.Protocol(queries=1), art_od.Protocol(queries=2, epsilon=1)]
    for victim in arguments.victims:
        for name, mode in {"exact": lambda _: SoftBackward(0), "soft": SoftBackward}.items():
            with mock.patch.object(white_box, "SoftBackward", mode):
                rows = art_od.evaluate(victim, "auto", data, protocol=protocols).rows
            for row in rows:
                scores = f"{row['clean']['ap50']:.1f} to {row['adversarial']['ap50']:.1f}"
                print(f"{victim}, {name}, {row['queries']} queries at {row['epsilon']}/255: {scores}", flush=True)


if __name__ == "__main__":
    main()
