"""Whatever stops a real process, the same command ends with the figures of an unbroken run."""

import shlex
import signal
import time
from collections import Counter

import pytest

from tests.run.processes import needs_namespace

pytestmark = pytest.mark.slow

IN_FLIGHT = 3  # One image is attacked while up to two are measured and stored.


def unbroken(lab):
    assert lab.run(lab.command("--attack", "watched", out="unbroken")) == (0, "")
    (lab.folder / "log").unlink()
    return lab.outcome("unbroken")


def test_ctrl_c_loses_nothing(lab):
    expected = unbroken(lab)
    command = lab.command("--attack", "watched")
    process = lab.start(command)
    lab.wait_until(process, lambda: len(lab.notes("attack")) >= 10)
    process.send_signal(signal.SIGINT)
    errors = process.communicate()[1]
    assert (process.returncode, "Traceback" in errors) == (130, False)
    assert len(lab.notes("attack")) < 40
    assert lab.run(command) == (0, "")
    assert lab.outcome() == expected
    assert len(lab.notes("attack")) <= 40 + IN_FLIGHT


@pytest.mark.long
def test_ctrl_c_and_kill_at_any_moment_lose_nothing(lab):
    expected, command = unbroken(lab), lab.command("--attack", "watched")
    stops = [
        (signal.SIGKILL, lambda: (lab.folder / "run" / "run.sqlite").exists(), 0),
        (signal.SIGINT, lambda: len(lab.notes("attack")) >= 6, 0),
        (signal.SIGKILL, lambda: len(lab.notes("attack")) >= 15, 0.013),
        (
            signal.SIGKILL,
            lambda: len(lab.notes("attack")) >= 28 and (lab.folder / "run/run.sqlite-journal").exists(),
            0,
        ),
        (signal.SIGKILL, lambda: len(list(lab.folder.glob("run/images/*/*.png"))) == 40, 0.05),
    ]
    for sent, moment, delay in stops:
        process = lab.start(command)
        lab.wait_until(process, moment)
        time.sleep(delay)
        process.send_signal(sent)
        errors = process.communicate()[1]
        assert (process.returncode, "Traceback" in errors) == (130 if sent == signal.SIGINT else -9, False)
    assert lab.run(command) == (0, "")
    assert lab.outcome() == expected
    attacks = Counter(image for _, image in lab.notes("attack"))
    assert len(attacks) == 40
    assert attacks.total() - 40 <= IN_FLIGHT * (len(stops) - 1)


def test_a_full_disk_is_named_and_the_run_resumes_once_there_is_room(lab):
    prefix, expected = needs_namespace("--mount"), unbroken(lab)
    command = shlex.join(lab.command("--attack", "watched", out="disk/run"))
    script = f"""
        mkdir disk && mount -t tmpfs -o size=8m none disk && head -c 6800k /dev/zero > disk/ballast
        {command}; echo status $? >&2
        cp log before && rm disk/ballast && {command} && cp -r disk/run run
    """
    status, errors = lab.run([*prefix, "sh", "-c", script])
    complaint, stopped = errors.splitlines()
    assert (status, stopped) == (0, "status 2")
    assert "disk/run" in complaint
    assert "space" in complaint or "full" in complaint
    assert 5 < (lab.folder / "before").read_text().count("attack") < 40
    assert len(lab.notes("attack")) <= 40 + IN_FLIGHT
    assert lab.outcome() == expected


def test_a_second_process_is_refused_and_a_throwing_plugin_fails_only_its_row(lab):
    (lab.folder / "hold").touch()
    command = lab.command("--attack", "watched,fate=throw", "--attack", "watched", "--limit", 3)
    first = lab.start(command)
    lab.wait_until(first, lambda: lab.notes("attack"))
    assert lab.run(command) == (2, "art-od: error: run: another process is using this run folder\n")
    (lab.folder / "hold").unlink()
    assert "a plugin's bug" in first.communicate()[1]
    assert (first.returncode, [row["status"] for row in lab.outcome()[0]]) == (1, ["failed", "ok"])
