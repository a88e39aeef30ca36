"""The command line: parse, call, print. Its files import little until a command runs, so that help comes at once."""

import functools
import io
import os
import sys
import traceback
from collections.abc import Callable
from typing import Annotated, Any

import typer

import remnant
from remnant.cli.erasure import close, erase, gate, readmit, watch
from remnant.cli.privacy import audit, demo, draft, judge, scan, split, verify
from remnant.cli.research import calibrate, compare, evaluate, robustness, study, sweep, validate
from remnant.cli.results import public_key, report, store
from remnant.cli.training import train, unlearn
from remnant.core import process_settings, progress
from remnant.core.errors import InputError, RunError, first_line, machine_faults

BAD_INPUT, FAILED_RUN = 2, 4

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _never_a_verdict(command: Callable[..., None]) -> Callable[..., None]:
    """Python and typer exit with 1 on a crash, a closed pipe or an interruption, and 1 means "refuted"."""

    @functools.wraps(command)
    def guarded(**arguments: Any) -> None:
        try:
            with machine_faults():
                try:
                    command(**arguments)
                finally:
                    _flush_output()
        except typer.Exit:
            raise
        except (InputError, RunError) as error:
            progress.note(f"Error: {error}")
            raise typer.Exit(BAD_INPUT if isinstance(error, InputError) else FAILED_RUN) from error
        except KeyboardInterrupt as error:
            progress.note("Interrupted. Run the same command again to resume.")
            raise typer.Exit(FAILED_RUN) from error
        except BrokenPipeError as error:
            raise typer.Exit(FAILED_RUN) from error
        except BaseException as error:
            if os.environ.get("REMNANT_DEBUG"):
                progress.note(traceback.format_exc())
            progress.note(
                f"Error: the run failed ({type(error).__name__}: {first_line(error)}). Set REMNANT_DEBUG=1 for details."
            )
            raise typer.Exit(FAILED_RUN) from error

    return guarded


def _flush_output() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        progress.abandon(sys.stdout)
        raise


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"remnant {remnant.__version__}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Audit claims that a model has forgotten data. Every command exits with 2 for bad input and 4 for a failed run."""


_AUDITING = (demo, scan, erase, watch, close, readmit, gate, split, draft, train, audit, verify, validate, judge)
_RESEARCH = (evaluate, unlearn, calibrate, compare, robustness, sweep, study)
for _command in (*_AUDITING, *_RESEARCH, report, public_key, store):
    app.command("eval" if _command is evaluate else None)(_never_a_verdict(_command))


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A subject's name that the terminal cannot show must not turn a verdict into a crash.
        sys.stdout.reconfigure(errors="backslashreplace")
    process_settings.tune()
    try:
        app(prog_name="remnant")
    finally:
        process_settings.leave()
