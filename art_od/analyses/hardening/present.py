"""What hardening says before its test, which is presented as any breaking point is."""

from pathlib import Path

from art_od.analyses.hardening.measure import Split


def what_was_written(path: Path, split: Split) -> list[str]:
    lines = [f"Wrote {path}, trained on {len(split.training)} images; load it as tuned:{path}"]
    if split.test is None:
        lines.append("It was not tested; `art-od breaking-point` does that, on images that it was not trained on.")
    return lines
