"""From what the user typed to a model: an endpoint, a saved log or a checkpoint."""

import json
import time
import uuid
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Self

from remnant.core.errors import InputError
from remnant.core.runtime import Connection, Runtime
from remnant.core.store import Store
from remnant.data.benchmarks.logs import Log, log_path, read_log
from remnant.models.checkpoints.checkpoint import locate
from remnant.models.endpoints.address import is_endpoint, key_for, parse_address
from remnant.models.endpoints.endpoint import Endpoint
from remnant.models.endpoints.http import Allowance, Client

if TYPE_CHECKING:
    from remnant.models.local.model import LocalModel

_SECONDS_TO_RESUME = 24 * 3600


class Opener:
    """Opens the models of one command. `purpose` identifies that command, so that it can be resumed."""

    def __init__(
        self, runtime: Runtime, connection: Connection, store: Store, purpose: object, *, dry_run: bool = False
    ) -> None:
        self._dry_run = dry_run
        self.runtime, self.store = runtime, store
        self.endpoints: list[Endpoint] = []
        self._connection = connection
        self._allowance = Allowance(connection.max_requests)
        self._run_key = store.key("unfinished run", purpose)
        self._clients = ExitStack()

    def open(self, source: str, runtime: Runtime | None = None) -> "LocalModel | Endpoint | Log":
        """No weights are loaded, and nothing is sent."""
        runtime = runtime or self.runtime
        if is_endpoint(source):
            return self._endpoint(source, runtime)
        if log := log_path(source):
            return read_log(log)
        checkpoint = locate(source, runtime)
        from remnant.models.local.model import LocalModel

        return LocalModel(checkpoint, runtime, self.store)

    def open_helper(self, source: str, job: str, runtime: Runtime) -> "LocalModel | Endpoint":
        """A judge or rewriter."""
        model = self.open(source, runtime)
        if isinstance(model, Log):
            raise InputError(f"{source} is a saved log, which cannot be a {job}. Give a model or an endpoint.")
        if isinstance(model, Endpoint):
            model.greet()
        return model

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._clients.close()
        if failure is None and self.endpoints and not self._dry_run:
            self.store.delete(self._run_key)

    def _endpoint(self, source: str, runtime: Runtime) -> Endpoint:
        address, limits = parse_address(source), self._connection
        client = Client(
            address.base,
            key_for(address),
            timeout=limits.timeout,
            retries=limits.retries,
            allowance=self._allowance,
        )
        self._clients.callback(client.close)
        self.endpoints.append(
            Endpoint(address, runtime, client, self.store, run=self._run, concurrency=limits.concurrency)
        )
        return self.endpoints[-1]

    @cached_property
    def _run(self) -> str:
        """The name of this command's recent unfinished run, or a new one."""
        if saved := self.store.get(self._run_key):
            name, started = json.loads(saved)
            if 0 <= time.time() - started < _SECONDS_TO_RESUME:
                return name
        name = uuid.uuid4().hex
        self.store.put(self._run_key, json.dumps([name, time.time()]).encode())
        return name
