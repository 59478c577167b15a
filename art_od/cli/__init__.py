"""The `art-od` command: parsing and printing only. Commands import the rest late, so that `--help` is instant."""

import sys
import warnings
from typing import Annotated

import typer

from art_od import __version__
from art_od.cli import defend, evaluate, listing, patch, report, study
from art_od.core.errors import UsageError

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command("evaluate")(evaluate.command)
app.command("study")(study.command)
app.command("report")(report.command)
app.command("list")(listing.command)
app.add_typer(patch.app, name="patch")
app.add_typer(defend.app, name="defend")


@app.callback(invoke_without_command=True)
def _main_options(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False
) -> None:
    """How robust is your object detector?"""
    if version or context.invoked_subcommand is None:
        print(f"art-od {__version__}" if version else context.get_help())
        raise typer.Exit


def main() -> None:
    """Exit status: 0 if all went well, 1 if a row failed, 2 for a mistake in the input, 130 after Ctrl-C."""
    warnings.formatwarning = lambda message, *_, **__: f"art-od: warning: {message}\n"
    try:
        sys.exit(app(standalone_mode=False, prog_name="art-od"))
    except (UsageError, OSError) as error:
        problem = str(error)
    except Exception as error:
        # Typer's parser errors have no public class that is the same in all its versions.
        if not hasattr(error, "format_message"):
            raise
        problem = error.format_message()
    print("art-od: error:", " ".join(problem.splitlines()), file=sys.stderr)
    sys.exit(2)
