"""Commands in real processes. They are forked from a server that has imported torch once, to save the wait."""

import multiprocessing
import os
import resource
import signal
import socket
import sqlite3
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        *("remnant.cli", "remnant.models.local.model", "remnant.training.fitting"),
        *("remnant.privacy.erasing.command", "remnant.privacy.scan.command", "remnant.cli.printing"),
        *("remnant.reporting.plots", "scipy.stats"),
        *("transformers.models.llama.modeling_llama", "transformers.models.auto.tokenization_auto", "torch._dynamo"),
    ]
)


@dataclass
class Command:
    process: multiprocessing.Process
    log: Path

    def wait(self):
        """The exit code, which is minus the signal that killed it, and all that it printed."""
        self.process.join(300)
        code = self.process.exitcode
        self.process.kill()
        return code, self.log.read_text()


def start(log, arguments, fault=None):
    """`fault` is a function of this module, with its arguments, that the process calls first."""
    log.write_text("")
    process = _CONTEXT.Process(target=_main, args=(log, list(map(str, arguments)), dict(os.environ), fault))
    process.start()
    return Command(process, log)


def started_together(arguments, folder, fault=None):
    """Two processes, with the environment that `accelerate launch` gives, but without three imports of torch."""
    group = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    commands = []
    for rank in "01":
        with mock.patch.dict(os.environ, group, RANK=rank, LOCAL_RANK=rank):
            commands.append(start(folder / f"{rank}.log", arguments, fault))
    exit_codes, printed = zip(*(each.wait() for each in commands), strict=True)
    return exit_codes, "".join(printed)


def started_directly(arguments, folder):
    exit_codes, printed = started_together(arguments, folder)
    assert exit_codes == (0, 0), printed
    return printed


def started_by_accelerate(arguments, _):
    launch = ["accelerate.commands.launch", "--multi_gpu", "--num_processes", 2, "--main_process_port", free_port()]
    command = [sys.executable, "-m", *map(str, [*launch, "-m", "remnant", *arguments])]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def _main(log, arguments, environment, fault):
    from remnant.cli import main

    # A shell has its background jobs ignore Ctrl-C, and the tests may be one.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.clear()
    os.environ.update(environment)
    with log.open("a") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    sys.argv[1:] = arguments
    if fault:
        fault()
    main()


def signal_before_commit(number, count):
    """Strikes inside the store's `count`th transaction, with its rows written and not yet committed."""
    left = [count]

    class Connection(sqlite3.Connection):
        def executemany(self, *given):
            super().executemany(*given)
            left[0] -= 1
            if not left[0]:
                os.kill(os.getpid(), number)

    connect = sqlite3.connect
    sqlite3.connect = lambda *given, **options: connect(*given, **options, factory=Connection)


def signal_before_rename(number, name, count=1):
    """Strikes when something is about to take a name that ends in `name`, for the `count`th time."""
    left = [count]

    def hook(event, given):
        if event == "os.rename" and str(given[1]).endswith(name):
            left[0] -= 1
            if not left[0]:
                os.kill(os.getpid(), number)

    sys.addaudithook(hook)


def saving_at_every_step(then=None):
    from remnant.training import workspace

    workspace.SECONDS_BETWEEN_SAVES = 0
    if then:
        then()


def printing_its_share():
    """Of the numbers that are trained, how many this process holds."""
    from remnant.training.loop import Loop

    begin = Loop.__iter__

    def telling(loop):
        held = [each.to_local() if hasattr(each, "to_local") else each for each in loop._parameters]
        print(f"holds {sum(each.numel() for each in held) / sum(each.numel() for each in loop._parameters):.1f}")
        return begin(loop)

    Loop.__iter__ = telling


def disk_with_room_for(size):
    """The kernel fails any write past that size, as it does on a full disk."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def memory_with_room_for(size, *, loaded):
    """The kernel refuses more memory than that, from just before the first weights load, or just after."""
    from remnant.models.local import loading

    load = loading.load_module

    def limited(*given, **options):
        loading.load_module = load
        module = load(*given, **options) if loaded else None
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + size, used + size))
        return module or load(*given, **options)

    loading.load_module = limited
