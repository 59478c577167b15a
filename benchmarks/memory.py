"""Does memory grow with the number of images? The peak of whole evaluations of several lengths.

python benchmarks/memory.py --data COCO
"""

import argparse
import multiprocessing
import resource

import art_od
from art_od.api.evaluating import DEFAULT_VICTIM


def peak(victim: str, data: str, images: int, queries: int) -> float:
    art_od.evaluate(victim, "tog-untargeted", data, limit=images, protocol=art_od.Protocol(queries=queries))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--victim", default=DEFAULT_VICTIM)
    parser.add_argument("--images", type=int, nargs="+", default=[16, 113])
    parser.add_argument("--queries", type=int, default=10)
    arguments, first = parser.parse_args(), None
    for images in arguments.images:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            gigabytes = pool.apply(peak, (arguments.victim, arguments.data, images, arguments.queries))
        first = first or gigabytes
        print(f"{images:5} images: peak {gigabytes:.2f} GB, {gigabytes / first:.2f} times the first")


if __name__ == "__main__":
    main()
