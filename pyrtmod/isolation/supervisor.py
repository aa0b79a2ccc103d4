"""Keeps a worker running for one library: after a crash, the next use starts a fresh one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pyrtmod.cabi.definitions import Definitions
from pyrtmod.dso.cache import PrivateCopy
from pyrtmod.errors import ClosedError, warn
from pyrtmod.isolation.messages import Route
from pyrtmod.isolation.worker import Worker
from pyrtmod.process.locks import ForkSafeLock


class Supervisor:
    """Knows all that a fresh worker must be told: the file, the options, and the C definitions and declarations."""

    def __init__(self, path: str, copy: PrivateCopy | None, options: Mapping[str, Any]) -> None:
        self.path, self._copy, self._options = path, copy, options
        self.is_closed = False
        self._lock = ForkSafeLock()
        self._worker: Worker | None = None
        self._definitions: dict[Route, Any] = {}  # by route, for the next worker too
        self._declarations: dict[tuple[Route, str], Any] = {}

    def start(self) -> Any:
        worker = Worker(self.path, self._options.get("timeout"))
        try:
            if self._copy:
                self._copy.restore()
            entry = self._copy and (self._copy.digest, self._copy.path)
            outline, warnings = worker.request("loading", "open", self.path, entry, self._options)
            for message, category in warnings if self._worker is None else ():
                warn(message, category)
            for route, stored in self._definitions.items():
                worker.request("defining", "adopt", route, stored)
            for (route, _), record in self._declarations.items():
                worker.request("declaring", "declare", route, record)
        except BaseException:
            worker.stop()
            raise
        self._worker = worker
        return outline

    def worker(self) -> Worker:
        with self._lock.held():
            if self.is_closed:
                raise ClosedError(f"{self.path} is closed")
            if self._worker is None or not self._worker.is_alive():
                self.start()
            assert self._worker
            return self._worker

    def runs(self, worker: Worker) -> bool:
        return worker is self._worker

    def adopt(self, route: Route, definitions: Definitions) -> None:
        with self._lock.held():
            self.worker().request("defining", "adopt", route, definitions.stored())
            self._definitions[route] = definitions.stored()

    def declare(self, route: Route, name: str, record: Any) -> None:
        with self._lock.held():
            self.worker().request(f"declaring {name}", "declare", route, record)
            self._declarations[route, name] = record

    def close(self) -> None:
        with self._lock.held():
            self.is_closed = True
            worker, self._worker = self._worker, None
        if worker is not None:
            worker.stop()
