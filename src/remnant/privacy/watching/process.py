"""Running a training command, and stopping it with all that it has started."""

import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Event

import psutil

from remnant.core.errors import RunError

_SECONDS_TO_STOP, _SECONDS_BETWEEN_LOOKS = 10, 0.1


def check_not_running(marker: Path) -> None:
    """A run that was killed outright leaves its training behind."""
    with suppress(OSError, ValueError, psutil.Error):
        pid, started = marker.read_text().split()
        process = psutil.Process(int(pid))
        if abs(process.create_time() - float(started)) < 1 and process.status() != psutil.STATUS_ZOMBIE:
            raise RunError("An earlier run's training is still going on, as process {}. Wait for it, or stop it.", pid)


def run(arguments: Sequence[str], environment: Mapping[str, str], stop: Event, marker: Path, *, silent: bool) -> int:
    """Returns the exit code. The command's output goes to standard error, since standard output is for results."""
    output = subprocess.DEVNULL if silent else sys.__stderr__
    try:
        process = psutil.Popen(arguments, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment)
    except OSError as error:
        raise RunError("The training command could not be started ({}). Check it.", error.strerror) from error
    try:
        with suppress(psutil.Error):
            marker.write_text(f"{process.pid} {process.create_time()}")
        while process.poll() is None and not stop.wait(_SECONDS_BETWEEN_LOOKS):
            pass
    finally:
        _stop(process)
        marker.unlink(missing_ok=True)
    return int(process.wait() or 0)


def _stop(process: psutil.Popen) -> None:
    with suppress(psutil.Error):
        family = [*process.children(recursive=True), process] if process.poll() is None else []
        for each in family:
            with suppress(psutil.Error):
                each.terminate()
        for each in psutil.wait_procs(family, _SECONDS_TO_STOP)[1]:
            each.kill()
