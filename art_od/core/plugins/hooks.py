"""The hooks that a plugin implements.

A plugin is a module named by an entry point in the group `art_od`; call the entry point `distribution:name`, since
pluggy drops a second one of the same name. Mark each hook with `@art_od.hookimpl`. A hook returns names mapped to
factories. Give a factory as an import string, `"package.module:attribute"`, so that nothing heavy is imported until it
is used; a callable works too.

A factory's keyword arguments are the options of a spec, `name,key=value`. Their annotations say how to read the values.
`art-od list` shows the first line of a factory's docstring.
"""

from collections.abc import Callable, Mapping
from typing import Any

import pluggy

hookimpl = pluggy.HookimplMarker("art_od")
_hookspec = pluggy.HookspecMarker("art_od")

Factories = Mapping[str, str | Callable[..., Any]] | None


@_hookspec
def art_od_attacks() -> Factories:
    """Attacks. `factory(estimator, *, context, **options)` returns an ART `EvasionAttack`.

    `context` is an `art_od.attacks.AttackContext`: the bound, the query budget and the surrogates. A subclass of
    `art_od.attacks.Attack` is its own factory. The `info` attribute of the attack, or else of the factory, is an
    `AttackInfo` that says what the attack needs and whether it is black-box.
    """


@_hookspec
def art_od_detectors() -> Factories:
    """Detector schemes. For the spec `scheme:target`, `factory(target, **options)` returns what `as_detector` takes.

    Build the model on the CPU; it is moved afterwards. An optional attribute `downloads(target, **options)` lists what
    the factory would fetch.
    """


@_hookspec
def art_od_layouts() -> Factories:
    """Layouts of exported detectors, for the option `layout=NAME`. Each is a subclass of `art_od.Layout`."""


@_hookspec
def art_od_adapters() -> Factories:
    """Live objects that `as_detector` should take. `factory(obj)` returns a `Detector`, or `None` to pass it on.

    The name is that of the top-level package whose classes, and their subclasses, the factory is asked about.
    """


@_hookspec
def art_od_defences() -> Factories:
    """Defences. `factory(**options)` returns an ART `Preprocessor`."""


@_hookspec
def art_od_corruptions() -> Factories:
    """Corruptions, for `--corruption NAME`. `function(image, severity)` returns the changed image.

    Both images are NumPy arrays of 8-bit RGB values, shaped (height, width, 3), and `severity` is from 1 to 5. Objects
    must stay where they are. The global generators of Python, NumPy and torch are seeded for each image, and a function
    with a parameter `seed` also gets that seed.
    """


@_hookspec
def art_od_datasets() -> Factories:
    """Data formats. For the spec `name:path`, `factory(path, **options)` returns an `art_od.Dataset`.

    With an attribute `recognises(path) -> bool`, the format is also chosen for a bare path.
    """
