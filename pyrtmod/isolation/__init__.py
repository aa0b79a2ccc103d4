"""A module in a worker process, so that its crashes become exceptions."""
