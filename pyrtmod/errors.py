"""The exception tree, and the helpers that word its messages."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable


class PyrtmodError(Exception):
    """Base of every error class of this package."""

    def __init__(self, *args: object) -> None:
        super().__init__(*(printable_lines(a) if isinstance(a, str) else a for a in args))


class Problem:
    """One reason why a library does not load: a stable `kind` and a `message` for people."""

    __slots__ = ("kind", "message")

    def __init__(self, kind: str, *lines: str) -> None:
        self.kind = kind
        self.message = "\n  ".join(map(printable, lines))

    def __repr__(self) -> str:
        return f"Problem({self.kind!r}, {self.message!r})"


class LoadError(PyrtmodError, OSError):
    """A file could not be loaded. `path` names it and `problems` lists the causes found."""

    def __init__(self, message: str, path: str | None = None, problems: Iterable[Problem] = ()) -> None:
        super().__init__(message)
        self.path = path
        self.problems = list(problems)


class NotFoundError(PyrtmodError, LookupError):
    """There is no such function, registry key or resource."""


class ClosedError(PyrtmodError, ValueError):
    """A library, module, handle or tensor was used after its end."""


class CallError(PyrtmodError, RuntimeError):
    """Native code reported a failure."""


class NativeExitError(CallError):
    """Native code would have ended the process, and its library is stopped.

    `status` is what it gave to `exit`, and `assertion` the condition of a failed `assert`; else each is None.
    """

    status: int | None = None
    assertion: str | None = None


class WorkerCrashedError(PyrtmodError, RuntimeError):
    """An isolated module's process died. `signal` or `exit_status` says how, `function` where."""

    signal: int | None = None
    exit_status: int | None = None
    function: str | None = None


class UnresolvedSymbolWarning(RuntimeWarning):
    """A library loaded although some functions that it calls exist nowhere."""


def cannot_load(path: str, *problems: Problem, system_text: str = "") -> LoadError:
    lines = [problem.message for problem in problems]
    if system_text:
        lines.append(f"the system loader said: {printable(system_text)}")
    return LoadError(f"cannot load {printable(path)}: " + "\n".join(lines), path, problems)


def refusal(kind: str, *lines: str) -> LoadError:
    """One without a path, which a caller that knows it may add."""
    problem = Problem(kind, *lines)
    return LoadError(problem.message, None, [problem])


def printable(text: str) -> str:
    """Escape what a terminal would act on: names read from files are not to be trusted."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def printable_lines(message: str) -> str:
    """The same for a whole message, which keeps its own layout."""
    return "".join(c if c in "\n\t" else printable(c) for c in message)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A clause that suggests the names closest to `name`, or an empty string."""
    from difflib import get_close_matches

    close = get_close_matches(name, list(known), n=3)
    return f"; did you mean {' or '.join(map(repr, close))}?" if close else ""


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def require_flags(function: str, **flags: object) -> None:
    """Text such as "false", read from a variable or a file, would count as true."""
    for name, value in flags.items():
        if type(value) is not bool and isinstance(value, (str, bytes)):
            raise TypeError(f"{function}(): {name} must be True or False, not the text {value!r}")


def in_context(error: Exception, context: str) -> Exception:
    """An argument error again, now saying which function and parameter it is about."""
    kinds = (ClosedError, OverflowError, TypeError)
    kind = next((kind for kind in kinds if isinstance(error, kind)), ValueError)
    return kind(printable_lines(f"{context}: {error}"))


ARGUMENT_ERRORS = (TypeError, ValueError, OverflowError)


def warn(message: str, category: type[Warning] = RuntimeWarning) -> None:
    """Warn, pointing at the nearest caller outside this package."""
    import warnings

    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("pyrtmod."):
        frame, level = frame.f_back, level + 1
    warnings.warn(printable_lines(message), category, stacklevel=level)


def log_failure(message: str, error: BaseException) -> None:
    """Record a failure that has no caller to be raised in."""
    if not sys.is_finalizing():
        import logging

        logging.getLogger("pyrtmod").warning("%s: %s", message, str(error), exc_info=error)
