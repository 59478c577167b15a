"""Writing a hardened detector in the form that `--out` promises, and naming it in a spec."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from art_od.core.errors import UsageError
from art_od.core.files import write_atomically
from art_od.core.identity import sha256_of
from art_od.defences.hardening.recipe import Recipe
from art_od.estimators.detector import Detector
from art_od.registry.specs import Spec
from art_od.registry.trained import TUNED, save_tuned

_CHECKPOINT = ".safetensors"


@dataclass(frozen=True)
class Output:
    path: Path

    @property
    def state(self) -> Path:
        """That of the training. It stays until the test is done."""
        return self.path.with_name(f"{self.path.stem}.training.safetensors")

    @property
    def folder(self) -> Path:
        """Of the test."""
        return self.path.with_name(f"{self.path.stem}-test")

    @property
    def is_checkpoint(self) -> bool:
        return self.path.suffix.lower() == _CHECKPOINT

    def check_suits(self, detector: Detector, recipe: Recipe) -> None:
        suffixes = () if recipe.method == "robustdet" else detector.file_suffixes  # That method adds layers.
        if not self.is_checkpoint and self.path.suffix.lower() not in suffixes:
            own = f"{suffixes[0]} for a file like its own, or in " if suffixes else ""
            raise UsageError(
                f"--out {self.path}: for {detector.name} it must end in {own}{_CHECKPOINT} for a checkpoint"
            )

    def check_free(self) -> None:
        """Only what an unfinished hardening has written may be replaced."""
        ours = self._record.read_text().split() if self.state.exists() and self._record.exists() else []
        for path in self._files():
            if not path.is_file() or sha256_of(path) not in ours:
                raise UsageError(f"{path}: this exists already; delete it, or choose another --out")

    def write(self, detector: Detector, spec: str) -> None:
        """`spec` is that of the detector that it came from."""
        self.check_free()
        if self.path.exists():
            return
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            staged = Path(scratch, self.path.name)
            if self.is_checkpoint:
                save_tuned(detector, staged, base=spec)
            else:
                detector.write(staged)
            # The file itself comes last, so that it never lacks its external data.
            files = sorted(Path(scratch).iterdir(), key=lambda each: each == staged)
            write_atomically(self._record, "\n".join(map(sha256_of, files)))
            for each in files:
                each.replace(self.path.with_name(each.name))

    def remove(self) -> None:
        self.check_free()
        for path in self._files():
            path.unlink()

    def finish(self) -> None:
        self.state.unlink(missing_ok=True)
        self._record.unlink(missing_ok=True)

    def spec(self, detector: Detector, spec: str) -> str:
        """That which loads it, from the `detector` that it came from and that one's `spec`."""
        if self.is_checkpoint:
            return f"{TUNED}:{self.path}"
        if detector.file_option:
            return with_options(spec, {detector.file_option: str(self.path)})
        return with_options(spec, {}, target=str(self.path))

    @property
    def _record(self) -> Path:
        return self.folder / "written.sha256"

    def _files(self) -> list[Path]:
        paths = (self.path, self.path.with_name(f"{self.path.name}.data"))
        return [path for path in paths if path.exists() or path.is_symlink()]


def with_options(spec: str, options: dict[str, str], target: str | None = None) -> str:
    """Without the label that it had."""
    parsed = Spec.parse(spec)
    written = "".join(f",{name}={value}" for name, value in (parsed.options | options).items())
    return f"{parsed.scheme}:{target or parsed.target}{written}"
