"""How a file of builtins lists them."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    F = TypeVar("F", bound=Callable[..., Any])


class Table(dict[str, "Callable[..., Any]"]):
    def builtin(self, function: F) -> F:
        """A decorator that lists `function` as `vm.builtin.<its name>`."""
        self[f"vm.builtin.{function.__name__}"] = function
        return function

    def under(self, prefix: str) -> Callable[[F], F]:
        """The same for names that begin with another prefix."""

        def add(function: F) -> F:
            self[prefix + function.__name__] = function
            return function

        return add
