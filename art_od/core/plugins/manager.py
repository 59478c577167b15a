"""Collecting what all installed plugins offer."""

import difflib
import functools
import pkgutil
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Any

import pluggy

from art_od.core.errors import FAULTS, UsageError, one_line, unknown_name
from art_od.core.plugins import builtins, hooks

KINDS = {
    "attacks": "attack",
    "detectors": "detector scheme",
    "layouts": "layout",
    "adapters": "adapter",
    "defences": "defence",
    "corruptions": "corruption",
    "datasets": "data format",
}
_OWN_PLUGINS = {"darknet": "art-od-darknet", "ultralytics": "art-od-ultralytics"}


@dataclass(frozen=True)
class Entry:
    name: str
    distribution: str
    factory: str | Callable[..., Any]

    def load(self) -> Any:
        """The factory, imported."""
        if not isinstance(self.factory, str):
            return self.factory
        try:
            return pkgutil.resolve_name(self.factory)
        except UsageError:
            raise
        except FAULTS as error:
            raise UsageError(f"{self.name!r} of {self.distribution} cannot be loaded: {one_line(error)}") from error


@functools.cache
def _offers() -> dict[str, list[Entry]]:
    offers = _collect("art-od", builtins)
    for point in entry_points(group="art_od"):
        distribution = point.dist.name if point.dist else point.name
        try:
            offered = _collect(distribution, point.load())
        except FAULTS as error:
            warnings.warn(f"the plugin {point.name} of {distribution} is disabled: {one_line(error)}", stacklevel=1)
            continue
        for kind in KINDS:
            offers[kind] += offered[kind]
    return offers


def _collect(distribution: str, plugin: object) -> dict[str, list[Entry]]:
    """Each plugin gets a manager of its own, so that its faults and names cannot affect another's."""
    manager = pluggy.PluginManager("art_od")
    manager.add_hookspecs(hooks)
    manager.register(plugin)
    for mistake in _unknown_hooks(manager, plugin):
        warnings.warn(f"the plugin {distribution} has {mistake} Its other hooks work", stacklevel=1)
    results = {kind: getattr(manager.hook, f"art_od_{kind}")() for kind in KINDS}
    return {
        kind: [Entry(str(name), distribution, factory) for result in results[kind] for name, factory in result.items()]
        for kind in KINDS
    }


def _unknown_hooks(manager: pluggy.PluginManager, plugin: object) -> list[str]:
    """What looks like a hook and is never called. pluggy's `optionalhook` marks one of a later release."""
    known = [f"art_od_{kind}" for kind in KINDS]
    mistakes = []
    for name in dir(plugin):
        marks = manager.parse_hookimpl_opts(plugin, name)
        if marks is None:
            if name in known:
                mistakes.append(f"a hook {name} without @art_od.hookimpl, which is left out.")
        elif (marks["specname"] or name) not in known and not marks["optionalhook"]:
            nearest = difflib.get_close_matches(marks["specname"] or name, known, n=1, cutoff=0)[0]
            mistakes.append(f"an unknown hook {name}; did you mean {nearest}?")
    return mistakes


def entries(kind: str) -> list[Entry]:
    return sorted(_offers()[kind], key=lambda entry: entry.name)


def find(kind: str, name: str) -> Entry:
    found = [entry for entry in entries(kind) if entry.name == name]
    if len(found) > 1:
        offering = " and ".join(entry.distribution for entry in found)
        raise UsageError(f"the {KINDS[kind]} {name!r} is offered by both {offering}; uninstall one of them")
    if not found and kind == "detectors" and name in _OWN_PLUGINS:
        raise missing_plugin(name, f"'{name}:'")
    if not found:
        raise unknown_name(KINDS[kind], name, {entry.name for entry in entries(kind)})
    return found[0]


def missing_plugin(name: str, needed_by: str) -> UsageError:
    return UsageError(
        f"{needed_by} needs a plugin; in the art-od checkout run: pip install ./plugins/{_OWN_PLUGINS[name]}"
    )
