"""From a file to a Module, and from a file to a report on what that would do."""
