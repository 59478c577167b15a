"""What patch tests, flagging tests and certificates share: their folders, their stored answers, and Ray."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch

import art_od
from art_od import apricot
from art_od.core.detections import Detections
from art_od.results.packing import pack_record, unpack_record
from art_od.results.store import FolderKind, open_store
from tests.analyses.probing import undated

RELEASED = Path(__file__).parents[1] / "released" / "d9bd792"


@dataclass
class Everything:
    found: list[Detections]
    bounds: torch.Tensor
    grids: dict[str, np.ndarray]
    picture: bytes
    count: int | None


def test_a_record_comes_back_as_it_was_stored():
    found = Detections.from_dict({"boxes": [[0.1, 2, 3, 4]], "labels": [7], "iscrowd": [True]})
    bounds = torch.tensor([[torch.inf, 1 / 3], [-torch.inf, 0]]).T
    grid = np.arange(6.0).reshape(2, 3)[:, ::-1]
    record = Everything([found, Detections.empty()], bounds, {"json": grid}, b"\xff\x00", None)
    back = unpack_record(pack_record(record), Everything)
    torch.testing.assert_close([*map(vars, back.found)], [*map(vars, record.found)], atol=0, rtol=0)
    assert torch.equal(back.bounds, bounds) and (back.picture, back.count) == (b"\xff\x00", None)
    np.testing.assert_array_equal(back.grids["json"], grid, strict=True)


def files_of(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


@pytest.fixture
def certify(cli, toy_spec, toy_data):
    return lambda out: cli("defend", "certify", "--victim", toy_spec, "--data", toy_data, "--samples", 3, "--out", out)


def test_an_evaluations_folder_of_an_earlier_format_is_refused_and_left_as_it_is(certify, toy, toy_data, tmp_path):
    folder = shutil.copytree(RELEASED / "study", tmp_path / "study")
    status, _, error = certify(folder)
    assert status == 2 and "an evaluation's run folder" in error
    findings = apricot.measure_fooling(toy, [apricot.Patch(pixels=torch.zeros(3, 8, 8), target="cat")], toy_data)
    with pytest.raises(art_od.UsageError, match="an evaluation's run folder"):
        findings.write(folder)
    assert files_of(folder) == files_of(RELEASED / "study")
    findings.write(tmp_path / "free")
    assert set(files_of(tmp_path / "free")) == {"results.json", "report.html"}


def test_a_store_that_was_killed_before_it_held_anything_serves_any_kind(certify, tmp_path):
    with open_store(tmp_path / "empty", create=True):
        pass
    assert certify("empty")[0] == 0


@pytest.mark.parametrize("kind", [kind for kind in FolderKind if kind is not FolderKind.EVALUATION])
def test_a_store_knows_its_kind(tmp_path, kind):
    with open_store(tmp_path, create=True, kind=kind):
        pass
    with pytest.raises(art_od.UsageError, match=r"holds a .*, and not an evaluation"), open_store(tmp_path):
        pass


@pytest.mark.parametrize("command", ["evaluate", "report", "compare"])
def test_commands_for_evaluations_refuse_a_certificates_folder(cli, certify, toy_spec, toy_data, command):
    assert certify("certified")[0] == 0
    before = files_of("certified")
    arguments = {
        "evaluate": ["--victim", toy_spec, "--data", toy_data, "--out", "certified"],
        "report": ["certified"],
        "compare": ["certified", "certified"],
    }
    status, _, error = cli(command, *arguments[command])
    assert status == 2 and "holds a certificate" in error and files_of("certified") == before


ON_RAY_AND_ALONE = """
import sys

import ray

import art_od
from art_od import apricot
from art_od.analyses.certificate.call import certified_recall
from art_od.core.draws import Draws
from art_od.defences import MedianSmoothing
from art_od.run.workers.worker import Worker
from art_od.testing.toy import ToyDetector

data = art_od.load_dataset(sys.argv[1])
patch = apricot.Patch.random(16, Draws.seeded(1), target="cat")
cloak = apricot.Patch.random(16, Draws.seeded(2), hides=data.class_names[data.records[0].truth.labels[0]])
photos = apricot.write_flying_patches(data, "photos", source="gaussian")
windows = apricot.WindowAutoencoder(width=2, latent=2, device="cpu").fit(data.select([0]), steps=1)
smoothing = MedianSmoothing(sigma=0.02, samples=31)


def measure(place, **where):
    apricot.measure_fooling(ToyDetector(), [patch, cloak], data, photos=photos, out=f"{place}/patch", **where)
    apricot.measure_flagging(windows, photos, out=f"{place}/flagging", **where)
    certified_recall(sys.argv[2], data, smoothing, 0.001, out=f"{place}/certificate", **where)


measure("alone", device="cpu")
del Worker.observe  # From here on only another process can answer.
ray.init(address="local", include_dashboard=False, num_cpus=2, num_gpus=0)
measure("ray", device="cpu", workers=2)
"""


@pytest.mark.slow
def test_two_workers_give_the_figures_of_one_process(isolated, toy_spec, toy_data, tmp_path):
    (tmp_path / "script.py").write_text(ON_RAY_AND_ALONE)
    environment = {
        **os.environ,
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join(sys.path),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # It keeps Ray on loopback.
        "RAY_worker_niceness": "0",  # Or they starve beside other tests.
    }
    command = isolated(f"exec {sys.executable} script.py {toy_data} {toy_spec}")
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=500)
    assert done.returncode == 0, done.stderr
    for name in ("patch", "flagging", "certificate"):
        alone, spread = (json.loads((tmp_path / each / name / "results.json").read_text()) for each in ("alone", "ray"))
        assert alone["rows"] and undated(spread["rows"]) == undated(alone["rows"])
