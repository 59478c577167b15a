"""A real Ray, in a network namespace that has only loopback, since Ray probes outside addresses."""

import json
import os
import shlex
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import art_od
from art_od import UsageError
from art_od.analyses.audit.measure import PARTS
from art_od.attacks import AutoTransfer
from art_od.run.workers.cluster import share_out
from art_od.testing.toy import ToyDetector
from tests.run.processes import TOY


@pytest.mark.slow
def test_two_workers_give_the_figures_of_one_process_though_one_is_killed(lab, isolated):
    work = ("--attack", "watched", "--attack", "learning", "--attack", "watched,fate=throw", "--train-data", "training")
    work += ("--score-on", f"{TOY},seed=1", "--device", "cpu")
    assert lab.run(lab.command(*work, out="alone"))[0] == 1
    (lab.folder / "log").unlink()

    (lab.folder / "hold").touch()
    process = lab.start(isolated(shlex.join(lab.command(*work, "--workers", 2))))
    lab.wait_until(process, lambda: len(dict(lab.notes("attack"))) == 2)
    (killed, lost_image), _ = lab.notes("attack")
    os.kill(killed, signal.SIGKILL)
    (lab.folder / "hold").unlink()
    errors = process.communicate(timeout=300)[1]

    assert (process.returncode, "a plugin's bug" in errors) == (1, True)
    assert lab.outcome() == lab.outcome("alone")
    assert [row["status"] for row in lab.outcome()[0]] == ["ok"] * 4 + ["failed"] * 2
    assert lost_image in [image for worker, image in lab.notes("attack") if worker != killed]
    assert len(lab.notes("fit")) == 1
    assert max(Counter(worker for worker, _ in lab.notes("load")).values()) == 1


@pytest.mark.long
def test_a_cluster_takes_objects_and_an_attack_that_kills_workers_fails_its_row(lab, isolated):
    (lab.folder / "script.py").write_text(
        "import art_od\n"
        "from art_od.attacks import TOG\n"
        "from art_od.testing.toy import ToyDetector\n"
        "toy = ToyDetector()\n"
        "attacks = ['watched,fate=die', TOG(toy, mode='vanishing')]\n"
        "art_od.evaluate(toy, attacks, 'images', limit=1, out='run', ray_address='127.0.0.1:6379')\n"
        "art_od.evaluate(toy, attacks[1], 'images', limit=1, out='alone')\n"
    )
    start = f"{Path(sys.executable).with_name('ray')} start --head --block --include-dashboard=false --num-gpus=0"
    script = f"""
        (cd / && exec {start} --disable-usage-stats >{lab.folder}/ray.log 2>&1) & head=$!
        until grep -q 'runtime started' ray.log; do kill -0 $head || exit; sleep 0.2; done
        {sys.executable} script.py; status=$?; kill $head; wait $head; exit $status
    """
    (lab.folder / "ray.log").touch()
    status, errors = lab.run(isolated(f"export PYTHONUNBUFFERED=1 && {{ {script} }}"))
    assert status == 0, errors
    (deadly, row), _ = lab.outcome()
    assert "3 workers died on the same image" in deadly["error"]
    assert [row] == lab.outcome("alone")[0]


@pytest.mark.parametrize(
    ("nodes", "workers", "device", "expected"),
    [
        ([{"CPU": 8}], 2, "auto", (2, {"num_cpus": 4})),
        ([{"CPU": 8}, {"CPU": 3}, {}], None, "auto", (2, {"num_cpus": 4})),
        ([{"CPU": 5}, {"CPU": 5}], 3, "cpu", (3, {"num_cpus": 2})),
        ([{"CPU": 16, "GPU": 8}, {"CPU": 4}], None, "auto", (8, {"num_gpus": 1, "num_cpus": 2})),
        ([{"CPU": 16, "GPU": 1}], 4, "cpu", (4, {"num_cpus": 4})),
    ],
)
def test_workers_share_the_cluster(nodes, workers, device, expected):
    assert share_out(nodes, workers, device) == expected


@pytest.mark.parametrize(
    ("node", "device", "cause"),
    [({"CPU": 2}, "auto", "Ray has 2"), ({"CPU": 8, "GPU": 2}, "auto", "a GPU"), ({"CPU": 8}, "cuda:1", "cuda:1")],
)
def test_workers_that_could_never_start_are_refused(node, device, cause):
    with pytest.raises(UsageError, match=cause):
        share_out([node], 3, device)


def test_a_cluster_that_may_grow_is_asked_for_the_gpus_that_it_lacks():
    assert share_out([{"CPU": 4}], 3, "cuda", may_grow=True) == (3, {"num_gpus": 1, "num_cpus": 1})


WAITING = """
import warnings, art_od, ray
from art_od.run.workers import ray_executor

def stop(message, *_, **__):
    print(message, flush=True)
    raise KeyboardInterrupt

ray.init(address="local", num_cpus=2, include_dashboard=False)
busy = ray.remote(type("Busy", (), {})).options(num_cpus=2).remote()
ray.get(busy.__ray_ready__.remote())
ray_executor._PATIENCE, warnings.showwarning = 1, lambda message, *_: "waiting" in str(message) and stop(message)
art_od.evaluate("python:art_od.testing.toy:ToyDetector", "noise", workers=2)
"""

STICKY = """
import art_od, torch
from pathlib import Path
from art_od.attacks import Noise

class BreaksCuda(Noise):
    def perturb(self, batch):
        if getattr(torch, "is_broken", False) or not Path("broke").exists():
            def synchronize():
                raise RuntimeError("CUDA error: an illegal memory access was encountered")
            Path("broke").touch()
            torch.is_broken, torch.cuda.is_initialized, torch.cuda.synchronize = True, lambda: True, synchronize
            synchronize()
        return super().perturb(batch)

print(art_od.evaluate("python:art_od.testing.toy:ToyDetector", BreaksCuda, workers=2).rows[0]["status"])
"""


@pytest.mark.long
@pytest.mark.parametrize(
    ("script", "expected"),
    [(WAITING, "which needs 1 CPU; 0 GPU and 0 CPU are free"), (STICKY, "ok")],
    ids=["busy", "sticky"],
)
def test_a_wait_is_explained_and_a_worker_whose_device_broke_is_replaced(script, expected, isolated, tmp_path):
    (tmp_path / "script.py").write_text(script)
    environment = {**os.environ, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    command = isolated(f"{sys.executable} script.py")
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=240)
    assert expected in done.stdout, done.stderr


@pytest.mark.long
def test_a_search_for_the_breaking_point_gives_the_same_on_ray(isolated, toy_spec, toy_data, tmp_path):
    command = f"{sys.executable} -m art_od breaking-point --victim {toy_spec} --data {toy_data} --workers 2 --out run"
    subprocess.run(isolated(command), cwd=tmp_path, check=True, capture_output=True, timeout=240)
    results = json.loads((tmp_path / "run" / "results.json").read_text())
    (alone,) = art_od.breaking_point(toy_spec, toy_data).breaking_points
    assert results["environment"]["workers"] == 2 and len(alone["curve"]) > 1
    assert results["breaking_points"][0]["rms"] == pytest.approx(alone["rms"], rel=0.02)


@pytest.mark.long
def test_an_audit_runs_on_ray(isolated, toy_spec, toy_data, tmp_path):
    pytest.importorskip("imagecorruptions", reason="needs the corruptions extra")
    AutoTransfer(ToyDetector())  # The workers cannot reach the hub, so its backbones have to be in the cache.
    command = f"{sys.executable} -m art_od audit --victim {toy_spec} --data {toy_data} --limit 2 --workers 2 --out run"
    subprocess.run(isolated(command), cwd=tmp_path, check=True, env=os.environ | {"HF_HUB_OFFLINE": "1"}, timeout=600)
    results = json.loads((tmp_path / "run" / "results.json").read_text())
    assert results["environment"]["workers"] == 2
    assert all(results["scorecards"][0][part]["figure"] is not None for part in PARTS)
