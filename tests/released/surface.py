"""What a program may rely on: names, arguments with their defaults, flags and hooks."""

import inspect
from importlib import import_module

import typer

from art_od.cli import app
from art_od.registry import hooks, manager

MODULES = ("art_od", "art_od.attacks", "art_od.apricot", "art_od.defences", "art_od.testing")


def surface():
    """Lines of text, each a promise. A release may only add to them."""
    lines = [f"hook {name}" for name in vars(hooks) if name.startswith("art_od_")]
    for module in map(import_module, MODULES):
        for name in module.__all__:
            lines += _of(f"{module.__name__}.{name}", getattr(module, name))
    for kind in manager.KINDS:
        # An attack's class is listed above, and mmdet is an extra.
        for entry in (each for each in manager.entries(kind) if each.distribution == "art-od"):
            factory = None if entry.name == "mmdet" else entry.load()
            lines += _of(f"{kind} {entry.name}", factory if inspect.isfunction(factory) else None)
    return sorted({*lines, *_flags("art-od", typer.main.get_command(app))})


def _of(name, value):
    yield name
    if callable(value) and not (inspect.isclass(value) and issubclass(value, Exception)):
        for place, each in enumerate(inspect.signature(value).parameters.values()):
            if each.name not in ("self", "cls") and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL):
                position = f"#{place} " if each.kind is not each.KEYWORD_ONLY else ""
                yield f"{name}({position}{each.name}{'' if each.default is each.empty else f'={each.default!r}'})"
    if inspect.isclass(value):
        ours = [vars(owner) for owner in value.__mro__ if owner.__module__.startswith("art_od")]
        for member in {member for own in ours for member in own if not member.startswith("_")}:
            own = getattr(value, member)
            yield from _of(f"{name}.{member}", own if inspect.isroutine(own) else None)


def _flags(name, command):
    yield name
    for parameter in command.params:
        yield from (f"{name} {flag} = {parameter.default}" for flag in parameter.opts)
    for word, inner in getattr(command, "commands", {}).items():
        yield from _flags(f"{name} {word}", inner)
