"""A `Driver` for each kind of device but the CPU."""
