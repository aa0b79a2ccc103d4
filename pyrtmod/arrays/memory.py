"""Going."""


def gather_used_files() -> None:
    """Weights are no longer mapped."""
