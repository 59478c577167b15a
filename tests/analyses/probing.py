"""Watching, and interrupting, the images that probes are asked about."""

import pytest

from art_od.run.workers.worker import Worker


class Watch:
    """`asked` has a probe's title and an image's id for each answer that was worked out in this process."""

    def __init__(self, monkeypatch):
        self.asked = []
        self._limit = None
        observe = Worker.observe

        def watched(worker, probe, samples):
            if len(self.asked) == self._limit:
                raise KeyboardInterrupt
            self.asked += [(probe.title, sample.id) for sample in samples]
            return observe(worker, probe, samples)

        monkeypatch.setattr(Worker, "observe", watched)

    def during(self, call):
        """What is asked during `call`."""
        self.asked = []
        call()
        return self.asked

    def assert_it_resumes(self, measure, folder, after):
        """`measure(out=...)` is stopped `after` so many answers, and then gives what an unbroken call does."""
        self.asked = []
        whole = measure()
        everything = self.asked
        assert 0 < after < len(everything)
        self.asked = []
        self._limit = after
        with pytest.raises(KeyboardInterrupt):
            measure(out=folder)
        self._limit = None
        assert not (folder / "results.json").exists()
        resumed = measure(out=folder)
        assert self.asked == everything
        assert undated(resumed.rows) == undated(whole.rows) and (folder / "report.html").exists()
        assert resumed.page.pictures == whole.page.pictures
        assert self.during(lambda: measure(out=folder)) == []


def undated(rows):
    return [row | {"created": None} for row in rows]
