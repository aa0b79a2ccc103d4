"""Initializers, as assignments to the parts of a place."""

from __future__ import annotations

from pyrtmod.cabi.parse import syntax
from pyrtmod.cabi.semantics.operations import assigned, converted, member, part_of
from pyrtmod.cabi.semantics.typed import Assign, Clear, Constant, Dereference, Place, Steps, Text, Typed
from pyrtmod.cabi.types.compatibility import are_compatible
from pyrtmod.cabi.types.pointers import Array
from pyrtmod.cabi.types.records import Placed, Record
from pyrtmod.cabi.types.scalars import Integer
from pyrtmod.cabi.types.standard import INT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    Analyze = Callable[[syntax.Expression], Typed]

MAX_RANGE = 1 << 16  # elements that one `[first ... last]` may name


def initialization(place: Place, initializer: syntax.Expression, analyze: Analyze) -> Typed:
    """An array of unknown length gets the type that its initializer gives it. Raises ValueError."""
    if not isinstance(initializer, syntax.Braces):
        return _from_value(place, analyze(initializer))
    items = initializer.items
    if not isinstance(place.type, (Array, Record)):
        if len(items) > 1 or (items and items[0][0]):
            raise ValueError(f"a {place.type} takes one initializer, with no designator")
        return initialization(place, items[0][1], analyze) if items else assigned(place, Constant(INT, 0))
    if len(items) == 1 and not items[0][0] and isinstance(items[0][1], syntax.Literal):
        if _is_text_for(place, text := analyze(items[0][1])):
            return _from_value(place, text)
    outermost = _Aggregate(place)
    path = [outermost]
    steps: list[Typed] = [Clear(place)]
    for designators, item in items:
        for indexes in _choices(designators, analyze):
            path = _designated(outermost, indexes) if indexes else path
            steps.append(_next_part(path, item, analyze))
    if isinstance(place.type, Array) and place.type.length is None:
        place.type = Array(place.type.element, outermost.reached)
    return Steps(*steps)


class _Aggregate:
    """An array, a structure or a union that is being filled. `index` is that of its next part."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self.index = self.reached = 0
        self.members: list[Placed] = []
        self.is_union = False
        if isinstance(place.type, Record):
            layout = place.type.require_layout()
            self.members = [placed for placed in layout.members if placed.member.name or placed.member.is_anonymous]
            self.length: int | None = len(self.members)
            self.is_union = layout.is_union
        elif isinstance(place.type, Array):
            # One inside a structure that has no length has no room either.
            self.length = place.type.length or 0 if isinstance(place, Dereference) else place.type.length
        else:
            raise ValueError(f"a {place.type} has no parts to designate")

    @property
    def is_full(self) -> bool:
        return self.length is not None and self.index >= self.length

    def part(self) -> Place:
        if self.is_full or self.index < 0:
            raise ValueError(f"the initializer goes beyond its {self.place.type}")
        self.reached = max(self.reached, self.index + 1)
        if isinstance(self.place.type, Array):
            element = self.place.type.element
            return part_of(self.place, self.index * element.size, element)
        return member(self.place, self.members[self.index])

    def advance(self) -> None:
        self.index = len(self.members) if self.is_union else self.index + 1


def _choices(designators: list[syntax.Designator], analyze: Analyze) -> Iterator[list[str | int]]:
    """Each list of names and indexes that they stand for. Only a range makes more than one."""
    if not designators:
        yield []
        return
    head = designators[0]
    choices: list[str] | range = [head.name]
    if head.first:
        first = analyze(head.first).as_integer()
        choices = range(first, (analyze(head.last).as_integer() if head.last else first) + 1)
        if choices[MAX_RANGE:]:
            raise ValueError(f"a range in an initializer may have {MAX_RANGE} elements")
    for choice in choices:
        yield from ([choice, *rest] for rest in _choices(designators[1:], analyze))


def _designated(outermost: _Aggregate, indexes: list[str | int]) -> list[_Aggregate]:
    """The aggregates that lead to a part, each with its index on the way."""
    path = [outermost]
    for position, index in enumerate(indexes):
        if position:
            path.append(_Aggregate(path[-1].part()))
        type = path[-1].place.type
        if isinstance(index, int) != isinstance(type, Array):
            raise ValueError(f"a {type} has no part {index!r}")
        if isinstance(index, int):
            path[-1].index = index
        elif isinstance(type, Record):
            type.member(index)  # for its error
            while not _select(path[-1], index):
                path.append(_Aggregate(path[-1].part()))
    return path


def _select(aggregate: _Aggregate, name: str) -> bool:
    """Go to that member, or else to the anonymous one that holds it and give False."""
    for index, placed in enumerate(aggregate.members):
        aggregate.index, type = index, placed.member.type
        if placed.member.name == name:
            return True
        if placed.member.is_anonymous and isinstance(type, Record):
            if any(inner.member.name == name for inner in type.require_layout().named()):
                break
    return False


def _next_part(path: list[_Aggregate], item: syntax.Expression, analyze: Analyze) -> Typed:
    """Without braces of its own, an inner aggregate takes as many items as it has room for."""
    part = path[-1].part()
    if isinstance(item, syntax.Braces):
        if isinstance(part.type, Array) and part.type.length is None:
            raise ValueError("a flexible array cannot be initialized")
        step = initialization(part, item, analyze)
    else:
        value = analyze(item)
        while isinstance(part.type, (Array, Record)) and not _fills(part, value):
            path.append(_Aggregate(part))
            part = path[-1].part()
        step = _from_value(part, value)
    path[-1].advance()
    while len(path) > 1 and path[-1].is_full:
        path.pop()
        path[-1].advance()
    return step


def _fills(place: Place, value: Typed) -> bool:
    return _is_text_for(place, value) or (isinstance(place.type, Record) and are_compatible(place.type, value.type))


def _is_text_for(place: Place, value: Typed) -> bool:
    if not (isinstance(place.type, Array) and isinstance(value, Text) and isinstance(value.type, Array)):
        return False
    return isinstance(place.type.element, Integer) and place.type.element.size == value.type.element.size


def _from_value(place: Place, value: Typed) -> Typed:
    if not (isinstance(place.type, Array) and isinstance(value, Text) and _is_text_for(place, value)):
        return Assign(place, converted(value, place.type))
    element, length = place.type.element, place.type.length
    if length is None:
        if isinstance(place, Dereference):
            raise ValueError("a flexible array cannot be initialized")
        place.type = Array(element, length := len(value.codes) + 1)
    codes = enumerate(value.codes[:length])
    return Steps(
        Clear(place), *(assigned(part_of(place, i * element.size, element), Constant(INT, c)) for i, c in codes)
    )
