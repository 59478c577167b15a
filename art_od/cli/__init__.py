"""The `art-od` command: parsing and printing only. Commands import the rest late, so that `--help` is instant."""

import io
import shlex
import sys
import traceback
import warnings
from typing import Annotated, Any

import typer

from art_od import __version__
from art_od.cli import audit, breaking_point, check, compare, defend, evaluate, listing, patch, report, study, verify
from art_od.cli.options import StrictCommand, examples
from art_od.core.addresses import public_spec, public_text
from art_od.core.command import COMMAND
from art_od.core.errors import FAULTS, UsageError, WorkFailed, one_line, printable

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode="markdown")
_OURS = "--victim onnx:best.onnx --data mine/"
_COMMANDS: dict[str, tuple[Any, ...]] = {
    "check": (check, f"check {_OURS}"),
    "verify": (
        verify,
        "verify --init --data mine/ --tags tags.csv",
        f"verify requirements.yaml {_OURS} --tags tags.csv --junit verify.xml",
    ),
    "audit": (audit, f"audit {_OURS} --limit 100 --workers 2"),
    "evaluate": (
        evaluate,
        f"evaluate {_OURS} --attack auto --attack noise --epsilon 1,4,10",
        f"evaluate {_OURS} --corruption all",
    ),
    "breaking-point": (breaking_point, f"breaking-point {_OURS} --victim onnx:other.onnx"),
    "compare": (compare, "compare runs/old runs/new --fail-if-worse 5"),
    "study": (study, f"study what-helps {_OURS}", "study catalogue --show"),
    "report": (report, "report runs/first", "report runs/first runs/second --out runs/both"),
    "list": (listing, "list attacks --where outcome=vanishing"),
}
for _name, (_module, *_examples) in _COMMANDS.items():
    app.command(_name, epilog=examples(*_examples))(_module.command)
app.add_typer(patch.app, name="patch")
app.add_typer(defend.app, name="defend")
for _command in (*app.registered_commands, *patch.app.registered_commands, *defend.app.registered_commands):
    _command.cls = StrictCommand


@app.callback(invoke_without_command=True)
def _main_options(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False
) -> None:
    """How robust is your object detector? Start with `check`, and then `verify` or `audit`."""
    if version or context.invoked_subcommand is None:
        print(f"art-od {__version__}" if version else context.get_help())
        raise typer.Exit


def main() -> None:
    """The exit status is 0 if all went well, 1 if a row or a gate failed, and 2 for a mistake in the input.

    It is 3 if the evidence does not decide or a part is missing, and 130 after Ctrl-C.
    """
    warnings.formatwarning = lambda message, *_, **__: f"art-od: warning: {message}\n"
    if isinstance(sys.stdout, io.TextIOWrapper):  # A file's name need not be UTF-8, nor the terminal.
        sys.stdout.reconfigure(errors="backslashreplace")
    running = COMMAND.set(printable(shlex.join(["art-od", *map(public_spec, sys.argv[1:])])))
    try:
        status = app(standalone_mode=False, prog_name="art-od")
    except FAULTS as error:
        # Typer's parser errors have no public class that is the same in all its versions.
        if isinstance(error.__context__, BrokenPipeError):  # The reader, such as `head`, has seen enough.
            sys.exit(141)
        if hasattr(error, "format_message"):
            problem = error.format_message()
        elif isinstance(error, UsageError | OSError | WorkFailed):
            problem = str(error)
        elif isinstance(error, SystemExit):  # A plugin's, which must not pass for success.
            problem = one_line(error)
        else:
            raise
        if "--debug" in sys.argv:
            print(_without_secrets(traceback.format_exc()), end="", file=sys.stderr)
        print("art-od: error:", printable(" ".join(_without_secrets(problem).splitlines())), file=sys.stderr)
        status = 2
    finally:
        COMMAND.reset(running)
    sys.exit(status)


def _without_secrets(message: str) -> str:
    """A message may repeat an argument that is an address, whatever option it was given to."""
    for argument in sys.argv[1:]:
        message = message.replace(argument, public_spec(argument))
    return public_text(message)
