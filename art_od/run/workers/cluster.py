"""Starting or joining Ray, and deciding what each worker gets of it."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from art_od.core.errors import UsageError, import_extra, one_line


@contextmanager
def ray_session(address: str | None) -> Iterator[tuple[ModuleType, bool]]:
    """Ray, connected, and whether others run it. A connection that the caller has made is used, and stays open."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address is None:
        # Despite its name this holds on Linux too. It keeps an embedded Ray on loopback, out of others' reach.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    ray = import_extra("ray", extra="ray")
    if ray.is_initialized():
        yield ray, scales_to_gpus(ray)
        return
    own = {"address": "local", "include_dashboard": False} if address is None else {"address": address}
    try:
        ray.init(**own, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, RuntimeError, ValueError) as error:
        action = "--workers: cannot start Ray" if address is None else f"--ray-address {address}: cannot join"
        raise UsageError(f"{action}: {one_line(error)}") from error
    try:
        yield ray, address is not None
    finally:
        ray.shutdown()


def scales_to_gpus(ray: Any) -> bool:
    """Whether the cluster has an autoscaler with a kind of node that has GPUs."""
    try:
        # Ray tells only through a private part, which an older or newer release may lack.
        kinds = ray._private.state.state.get_cluster_config().node_group_configs
        return any(kind.resources.get("GPU") and kind.max_count for kind in kinds)
    except Exception:
        return False


def share_out(
    nodes: list[dict[str, float]], workers: int | None, device: str, *, may_grow: bool = False
) -> tuple[int, dict[str, Any]]:
    """How many workers to start on nodes with these resources, and what to ask Ray for on behalf of each.

    A cluster that `may_grow` is asked for the GPUs that it lacks, which is what makes an autoscaler add them.
    """
    gpus = int(sum(node.get("GPU", 0) for node in nodes))
    if device not in ("auto", "cpu", "cuda"):
        raise UsageError(f"with several workers --device is auto, cpu or cuda, not {device}: Ray assigns the GPUs")
    if device == "cuda" or (device == "auto" and gpus):
        if not may_grow and (not gpus or (workers or 0) > gpus):
            raise UsageError(f"each worker needs a GPU, and Ray has {gpus}; lower --workers, or use --device cpu")
        cores = min((node.get("CPU", 0) // node["GPU"] for node in nodes if node.get("GPU")), default=1)
        return workers or gpus or 1, {"num_gpus": 1, "num_cpus": min(cores, 4)}
    sizes = [int(node["CPU"]) for node in nodes if node.get("CPU")]
    workers = workers or len(sizes)
    if not 0 < workers <= sum(sizes):
        raise UsageError(f"each worker needs a CPU core, and Ray has {sum(sizes)}; lower --workers")
    # Ray gives a worker as many threads as it has cores, unless OMP_NUM_THREADS is set.
    fitting = (cores for cores in range(max(sizes), 0, -1) if sum(size // cores for size in sizes) >= workers)
    return workers, {"num_cpus": next(fitting)}
