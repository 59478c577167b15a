"""The one place that imports Ultralytics, which decides on import whether to go online, report and install."""

import os

_threads_were_set = "OMP_NUM_THREADS" in os.environ
os.environ.setdefault("YOLO_OFFLINE", "1")
os.environ.setdefault("YOLO_AUTOINSTALL", "false")

from ultralytics.engine.model import Model  # noqa: E402
from ultralytics.models.utils import loss as query_loss  # noqa: E402
from ultralytics.nn import modules, tasks  # noqa: E402
from ultralytics.utils import DEFAULT_CFG_DICT, loss, tal  # noqa: E402

if not _threads_were_set:
    # Ultralytics sets it to 1, which would leave every process started from here with one thread.
    os.environ.pop("OMP_NUM_THREADS", None)

__all__ = ["DEFAULT_CFG_DICT", "Model", "loss", "modules", "query_loss", "tal", "tasks"]
