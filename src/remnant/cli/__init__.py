"""The command line: parse, call, print. It imports little until a command is named, so that help comes at once."""

import io
import os
import sys
import traceback

import click

import remnant
from remnant.core import process_settings, progress
from remnant.core.errors import InputError, RunError, first_line, machine_faults

BAD_INPUT, FAILED_RUN = 2, 4
# By who uses them, each command with what it does. Its flags follow from its class of settings.
COMMANDS = {
    "To begin": {
        "demo": "Scan a fictional shop's model, erase a customer, and audit impostors. Offline.",
    },
    "For privacy engineers": {
        "scan": "Find out whose data a model gives away.",
        "erase": "Erase people from a model, and write a statement for each.",
        "watch": "Watch a training that runs elsewhere, and sign what it saw.",
        "gate": "Test a new model and its data for everyone who was erased.",
        "close": "Remove what remnant keeps of a person, and list what of yours still holds her.",
        "readmit": "Record that someone has agreed to training again.",
        "verify": "Check that a result, its pages, models and data are unchanged.",
        "public-key": "Print the key with which anyone can verify what you sign.",
    },
    "For an audit of your own design": {
        "split": "Take people out of training data, and write what an audit needs.",
        "draft": "Draft questions from raw text, for you to review.",
        "train": "Train an original or a reference, and record which rows it saw.",
        "audit": "Test a claim of forgetting.",
        "judge": "Print how much each reply leaks, from 0 to 1. Above 0.2 is a leak.",
        "validate": "Measure how often the verdict is wrong, on honest retrains and impostors.",
    },
    "For researchers": {
        "eval": "Run a benchmark, or lm-evaluation-harness's tasks.",
        "unlearn": "Apply an unlearning method. Whether it worked is for an audit to say.",
        "calibrate": "Mix an unlearned model with its original, to limit the damage.",
        "compare": "Compare unlearned models at equal retention.",
        "robustness": "Correlate five metrics before and after four attacks.",
        "sweep": "Unlearn more and more of RWKU or MUSE, and show where the model collapses.",
        "study": "Run methods over many seeds, and analyse them.",
    },
    "For saved results": {
        "report": "Rebuild a run's page, or compare several runs. No model is needed.",
        "store": "Show the store of scores, or purge it.",
    },
}
_SUMMARIES = {name: summary for group in COMMANDS.values() for name, summary in group.items()}


class _Remnant(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_SUMMARIES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        from remnant.cli.flags import Command

        return Command(cmd_name, _SUMMARIES[cmd_name]) if cmd_name in _SUMMARIES else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(10), summary) for name, summary in commands.items()])

    def invoke(self, ctx: click.Context) -> None:
        """Python exits with 1 on a crash, a closed pipe or an interruption, and 1 means "refuted"."""
        try:
            with machine_faults():
                try:
                    super().invoke(ctx)
                finally:
                    _flush_output()
            return
        except (click.exceptions.Exit, click.UsageError):
            raise
        except (InputError, RunError) as error:
            progress.note("Error: {}", error)
            ctx.exit(BAD_INPUT if isinstance(error, InputError) else FAILED_RUN)
        except KeyboardInterrupt:
            progress.note("Interrupted. Run the same command again to resume.")
        except BrokenPipeError:
            pass
        except BaseException as error:
            if os.environ.get("REMNANT_DEBUG"):
                progress.note("{}", traceback.format_exc())
            name = type(error).__name__
            progress.note("Error: the run failed ({}: {}). Set REMNANT_DEBUG=1 for details.", name, first_line(error))
        ctx.exit(FAILED_RUN)


@click.group("remnant", cls=_Remnant, context_settings={"max_content_width": 120})
@click.version_option(remnant.__version__, message="remnant %(version)s")
def app() -> None:
    """Show what personal data a model holds, and audit claims that it has been forgotten.

    A command that gives a verdict exits with 0 for yes, 1 for no and 3 if it cannot tell. Every command exits
    with 2 for bad input and 4 for a failed run.
    """


def _flush_output() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        progress.abandon(sys.stdout)
        raise


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A subject's name that the terminal cannot show must not turn a verdict into a crash.
        sys.stdout.reconfigure(errors="backslashreplace")
    process_settings.tune()
    try:
        app(prog_name="remnant")
    finally:
        process_settings.leave()
