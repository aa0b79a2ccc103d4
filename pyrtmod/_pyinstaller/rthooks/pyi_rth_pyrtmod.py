# Runs before a frozen application's own code, and takes over if it was started as a worker.


def _serve_if_asked() -> None:
    from pyrtmod.isolation.start import serve_if_asked

    serve_if_asked()


_serve_if_asked()
del _serve_if_asked  # these globals are the application's
