"""The command line's options. Those that Python takes too are made from their one definition."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from art_od.core.errors import UsageError
from art_od.core.files import slug
from art_od.core.options import DATA, MODELS, OUTPUT, THREAT, TRAINING, Option
from art_od.run.options import RunOptions

Command = Callable[..., None]

WORK = ("device", "workers", "ray_address", "out", "debug")
"""The options of a command that measures through a run, and attacks nothing."""

of_data = functools.partial(typer.Option, rich_help_panel=DATA)
of_threats = functools.partial(typer.Option, rich_help_panel=THREAT)
of_training = functools.partial(typer.Option, rich_help_panel=TRAINING)
of_output = functools.partial(typer.Option, rich_help_panel=OUTPUT)


class StrictCommand(TyperCommand):
    """Refuses a second use of an option that takes one value, where the parser would keep only the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, used = self.make_parser(ctx).parse_args(list(args))
        for parameter in used:
            if used.count(parameter) > 1 and not parameter.multiple:
                raise UsageError(f"{parameter.opts[0]} is given {used.count(parameter)} times; it can be given once")
        return super().parse_args(ctx, args)


def specs(name: str, help: str) -> Any:
    return typer.Option(
        name, metavar="SPEC", help=f"{help} May be repeated.", show_default=False, rich_help_panel=MODELS
    )


def examples(*commands: str) -> str:
    """The end of a command's help."""
    return "\n\n".join(["Examples:", *(f"`art-od {each}`" for each in commands)])


Data = Annotated[str | None, of_data(metavar="PATH", help="The images and annotations to evaluate on.")]


def taking(*names: str, of: type = RunOptions) -> Callable[[Command], Command]:
    """Adds the options of these `names`, or all, that the dataclass `of` defines.

    The command gets them as Python would, by their fields' names and parsed: as parameters, or in its `**keywords`.
    """
    fields = [each for each in dataclasses.fields(of) if Option in each.metadata and (not names or each.name in names)]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_options(**typed: Any) -> None:
            for field in fields:
                typed[field.name] = _value(field, typed[field.name])
            command(**typed)

        signature = inspect.signature(command)
        added = {field.name for field in fields}
        own = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
        own = [each for each in own if each.name not in added]
        parameters = [*own, *map(_parameter, fields)]
        with_options.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        with_options.__annotations__ = {each.name: each.annotation for each in parameters}
        return with_options

    return decorate


def _parameter(field: dataclasses.Field[Any]) -> inspect.Parameter:
    option: Option = field.metadata[Option]
    default = field.default
    kind = option.typed_as
    if kind is bool:
        default = False
    elif default is None or default == ():
        default = None
        kind = kind | None
    flag = option.flag or f"--{field.name.replace('_', '-')}"
    described = typer.Option(flag, help=option.help, metavar=option.metavar, rich_help_panel=option.panel)
    annotation: Any = Annotated[kind, described]
    return inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _value(field: dataclasses.Field[Any], typed: Any) -> Any:
    option: Option = field.metadata[Option]
    if typed is None:
        return field.default
    if field.default is True:
        return not typed
    return option.parse(typed) if option.parse else typed


def in_run_folder(keywords: dict[str, Any], victim: str, data: str | None) -> dict[str, Any]:
    """A command's keywords with progress bars, and a folder under `runs/` unless one is named."""
    default = Path("runs", f"{slug(victim)}--{slug(data or 'bundled')}")
    return {**keywords, "out": keywords["out"] or default, "progress": True}
