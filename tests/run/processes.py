"""Running `art-od` as a real process, with a plugin that tells what it attacks and can be made to wait or die."""

import contextlib
import functools
import json
import os
import signal
import subprocess
import sys
import time

import pytest

TOY = "python:art_od.testing.toy:ToyDetector"

PLUGIN = """
import os, signal, time
from pathlib import Path

import art_od


def note(*words):
    with open(Path(os.environ["NOTES"], "log"), "a") as log:
        print(os.getpid(), *words, file=log)


def victim(target):
    from art_od.testing.toy import ToyDetector

    note("load", target)
    return ToyDetector()


def watched(estimator, *, context, fate: str = "live"):
    from art_od.attacks import TOG

    class Watched(TOG):
        def generate(self, x, y=None, **keywords):
            note("attack", keywords["seeds"][0])
            while Path(os.environ["NOTES"], "hold").exists():
                time.sleep(0.01)
            if fate == "throw":
                raise KeyError("a plugin's bug")
            if fate == "die":
                os.kill(os.getpid(), signal.SIGKILL)
            return super().generate(x, y, **keywords)

    return Watched(estimator, context=context)


def learning(estimator, *, context):
    from art_od.attacks import UniversalTOG

    class Learning(UniversalTOG):
        def fit(self, dataset):
            note("fit", len(dataset))
            return super().fit(dataset)

    return Learning(estimator, context=context, epochs=1, size=16)


@art_od.hookimpl
def art_od_attacks():
    return {"watched": watched, "learning": learning}


@art_od.hookimpl
def art_od_detectors():
    return {"watched": victim}
"""


def needs_namespace(*options):
    """The command prefix that gives a process namespaces of its own, or a skip."""
    prefix = ["unshare", "--map-root-user", *options]
    try:
        subprocess.run([*prefix, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"needs Linux namespaces: `{' '.join(prefix)}` does not work here")
    return prefix


class Lab:
    def __init__(self, folder, data):
        self.folder, self.data, self._started = folder, data, []
        self.environment = {**os.environ, "NOTES": str(folder), "OMP_NUM_THREADS": "1"}
        self.environment["RAY_worker_niceness"] = "0"  # Or they starve beside other tests.
        self.environment["PYTHONPATH"] = os.pathsep.join([str(folder / "site"), *sys.path])

    def command(self, *arguments, out="run"):
        common = ("--victim", "watched:toy", "--data", self.data, "--save-images", "--out", out)
        return [sys.executable, "-m", "art_od", "evaluate", *map(str, (*common, *arguments))]

    def start(self, command):
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        place = {"cwd": self.folder, "env": self.environment, "start_new_session": True}
        # A test run that was started in the background ignores Ctrl-C, and its children would too.
        listen = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        self._started.append(subprocess.Popen(command, preexec_fn=listen, **place, **pipes))
        return self._started[-1]

    def run(self, command):
        process = self.start(command)
        errors = process.communicate(timeout=300)[1]
        return process.returncode, errors

    def notes(self, kind):
        """(process id, detail) for each note of this kind."""
        log = self.folder / "log"
        lines = [line.split() for line in log.read_text().splitlines()] if log.exists() else []
        return [(int(words[0]), words[2]) for words in lines if len(words) == 3 and words[1] == kind]

    def wait_until(self, process, condition):
        deadline = time.monotonic() + 200
        while not condition():
            assert process.poll() is None, process.stderr.read()
            assert time.monotonic() < deadline
            time.sleep(0.002)

    def outcome(self, out="run"):
        """Every figure but the times, and every saved image."""
        rows = json.loads((self.folder / out / "results.json").read_text())["rows"]
        images = {path.relative_to(self.folder / out): path.read_bytes() for path in (self.folder / out).rglob("*.png")}
        times = ("seconds_per_image", "created")
        return [{key: value for key, value in row.items() if key not in times} for row in rows], images

    def close(self):
        for process in self._started:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            process.stderr.close()
