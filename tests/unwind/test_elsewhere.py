"""Where no call can be ended."""

import pytest

import pyrtmod


@pytest.mark.parametrize(
    "system", [pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("musl", "windows")]
)
def test_noreturn_is_refused(system):
    with pytest.raises(NotImplementedError, match="needs glibc"):
        pyrtmod.callback(print, noreturn=True)
