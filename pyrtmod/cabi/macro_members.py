"""Members that a header names with a macro, as in `#define st_mtime st_mtim.tv_sec`."""

from __future__ import annotations

from pyrtmod.cabi.scope import Scope
from pyrtmod.cabi.structures.layout import Member, Placed, size_of
from pyrtmod.cabi.types import Record


def member_by_macro(scope: Scope, record: Record, name: str) -> Placed | None:
    if name not in scope.definitions.macros:
        return None
    from pyrtmod.cabi.parse.constants import ConstantEvaluator
    from pyrtmod.cabi.parse.cursor import Cursor
    from pyrtmod.cabi.preprocess.macros import expand

    try:
        cursor = Cursor(expand([name], scope.definitions.macros))
        offset, type = ConstantEvaluator(cursor, scope).designated(record)
        cursor.expect("")
        is_inside = 0 <= offset <= size_of(record) - size_of(type)
    except (ValueError, TypeError):
        return None
    return Placed(Member(name, type), 8 * offset) if is_inside else None
