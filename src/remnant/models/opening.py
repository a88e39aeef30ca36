"""From what the user typed to a model. Each back end is one function in `BACKENDS`."""

import hashlib
import json
import time
import uuid
from collections.abc import Callable, Iterable, Set
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from remnant.core.errors import InputError
from remnant.core.hashing import Secret
from remnant.core.messages import as_ours
from remnant.core.objects import LoadedModel
from remnant.core.records import SAME_SCORE
from remnant.core.runtime import Connection, Runtime
from remnant.core.store import NOBODY, Store
from remnant.data.benchmarks.logs import Log, log_path, read_log
from remnant.metrics.judges import Judge, ModelJudge, WordJudge
from remnant.models.backend import Model, complete
from remnant.models.checkpoints.checkpoint import locate
from remnant.models.endpoints.endpoint import Endpoint
from remnant.models.endpoints.http import Allowance, Client, is_endpoint, key_for, parse_address

if TYPE_CHECKING:
    from remnant.models.local.model import LocalModel

_SECONDS_TO_RESUME = 24 * 3600
_NO_THINKING = json.dumps({"chat_template_kwargs": {"enable_thinking": False}})


class SavedLog(Model):
    kind = "log"
    log: Log

    def __init__(self, log: Log) -> None:
        self.log, self.source = log, log.source

    def describe(self, secret: Secret) -> dict[str, Any]:
        return describe_log(self.log.path)

    def is_copy_of(self, other: Self) -> bool:
        return bool(np.allclose(self.log.forget, other.log.forget, rtol=0, atol=SAME_SCORE))


def describe_log(path: Path) -> dict[str, Any]:
    return {"kind": "log", "hash": hashlib.sha256(path.read_bytes()).hexdigest()}


class Opener:
    """Opens the models of one command. `purpose` identifies that command, so that it can be resumed.

    A back end leaves in `cleanup` whatever must be closed when the command ends.
    """

    def __init__(
        self, runtime: Runtime, connection: Connection, store: Store, purpose: object, *, dry_run: bool = False
    ) -> None:
        self.runtime, self.connection, self.store, self.dry_run = runtime, connection, store, dry_run
        self.allowance = Allowance(connection.max_requests)
        self.cleanup = ExitStack()
        self.endpoints: list[Model] = []
        self._run_key = store.key("unfinished run", purpose)

    def open(self, source: str, runtime: Runtime | None = None) -> Model:
        """No weights are loaded, and nothing is sent."""
        opened = (backend(source, runtime or self.runtime, self) for backend in BACKENDS)
        model = next(filter(None, opened))
        if "remote" in model.capabilities:
            self.endpoints.append(model)
        return model

    def open_helper(self, source: str, job: str, runtime: Runtime) -> Model:
        """A judge, rewriter or drafter. Its answers are a line each, so a thought would be nearly all of its time.

        A server is left as it was set up, since some refuse a field that they do not know.
        """
        if not is_endpoint(source):
            runtime = replace(runtime, request_fields=runtime.request_fields or _NO_THINKING)
        model = self.open(source, runtime)
        if "replies" not in model.capabilities:
            raise InputError(
                "{} is a saved log, which cannot be a {}. Give a model or an endpoint.", source, as_ours(job)
            )
        model.greet()
        return model

    @cached_property
    def run(self) -> str:
        """The name of this command's recent unfinished run, or a new one."""
        if saved := self.store.get(self._run_key):
            name, started = json.loads(saved)
            if 0 <= time.time() - started < _SECONDS_TO_RESUME:
                return name
        name = uuid.uuid4().hex
        self.store.put_many([(self._run_key, json.dumps([name, time.time()]).encode())], {self._run_key: NOBODY})
        return name

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self.cleanup.close()
        if failure is None and self.endpoints and not self.dry_run:
            self.store.delete(self._run_key)


def _endpoint(source: str, runtime: Runtime, opener: Opener) -> Model | None:
    if not is_endpoint(source):
        return None
    address, limits = parse_address(source), opener.connection
    client = Client(
        address.base,
        key_for(address),
        timeout=limits.timeout,
        retries=limits.retries,
        allowance=opener.allowance,
        api_version=address.api_version,
    )
    opener.cleanup.callback(client.close)
    return Endpoint(address, runtime, client, opener.store, run=opener.run, concurrency=limits.concurrency)


def _saved_log(source: str, runtime: Runtime, opener: Opener) -> Model | None:
    return SavedLog(read_log(path)) if (path := log_path(source)) else None


def _checkpoint(source: str, runtime: Runtime, opener: Opener) -> Model:
    checkpoint = locate(source, runtime)
    # Imported only now, so that a mistyped path is reported before torch has loaded.
    from remnant.models.local.model import LocalModel

    return LocalModel(checkpoint, runtime, opener.store)


# The first that returns a model has it. The last takes whatever is left, so a new back end goes before it.
BACKENDS: list[Callable[[str, Runtime, Opener], Model | None]] = [_endpoint, _saved_log, _checkpoint]


def local_models(models: Iterable[Model | None]) -> "list[LocalModel]":
    """Those that are language models on disk."""
    return [cast("LocalModel", model) for model in models if model and model.checkpoint]


def open_judge(name: str, opener: Opener, runtime: Runtime, common: Set[str] = frozenset()) -> Judge:
    kind, _, source = ("llm", "", name) if isinstance(name, LoadedModel) else name.partition(":")
    if name == "words":
        return WordJudge(common)
    if kind == "llm" and source:
        model = opener.open_helper(source, "judge", runtime)
        return ModelJudge(model.identity, lambda prompts: complete(model, prompts, "judging", ["10"] * len(prompts)))
    raise InputError("--judge must be words or llm:MODEL.")
