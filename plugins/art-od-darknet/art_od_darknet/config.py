"""Darknet's `.cfg` files: like INI, but a section's name may repeat and the order is the network."""

from dataclasses import dataclass, field
from pathlib import Path

from art_od import UsageError


@dataclass(frozen=True)
class Section:
    kind: str
    place: str
    """The file and line, for errors."""
    values: dict[str, str] = field(default_factory=dict)

    def numbers(self, key: str, default: list[float] | None = None) -> list[float]:
        if key not in self.values:
            if default is None:
                raise self.error(f"needs {key}=")
            return default
        try:
            return [float(part) for part in self.values[key].strip(",").split(",")]
        except ValueError:
            raise self.error(f"has {key}={self.values[key]}, which is not a number") from None

    def number(self, key: str, default: float | None = None) -> float:
        return self.numbers(key, None if default is None else [default])[0]

    def integer(self, key: str, default: int | None = None) -> int:
        return int(self.number(key, default))

    def error(self, problem: str) -> UsageError:
        return UsageError(f"{self.place}: [{self.kind}] {problem}")


def read_lines(path: Path) -> list[str]:
    try:
        return path.read_text("utf-8-sig").rstrip().splitlines()
    except (OSError, UnicodeError) as error:
        raise UsageError(f"{path}: cannot read this as UTF-8 text: {getattr(error, 'strerror', error)}") from error


def read_config(path: Path) -> list[Section]:
    sections: list[Section] = []
    for number, written in enumerate(read_lines(path), 1):
        line = "".join(written.partition("#")[0].split())
        if line.startswith("["):
            sections.append(Section(line.strip("[]"), f"{path}, line {number}"))
        elif line and not line.startswith(";"):
            key, equals, value = line.partition("=")
            if not equals or not sections:
                raise UsageError(f"{path}, line {number}: expected [section] or key=value, not {written[:40]!r}")
            sections[-1].values.setdefault(key, value)
    if not sections or sections[0].kind not in ("net", "network"):
        raise UsageError(f"{path}: a Darknet configuration starts with [net]")
    return sections
