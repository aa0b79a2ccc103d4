"""Replaced by `class_for`, which takes the scope."""


def member_by_macro(*arguments: object) -> None:
    """Only carries the scope to `make_class`."""
