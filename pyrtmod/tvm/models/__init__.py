"""Whole models: the Relax VM and the graph executor."""

LOADERS = {
    f"runtime.module.loadbinary_{kind}": f"{__name__}.{loader}"
    for kind, loader in {
        "relax.VMExecutable": "vm:load_executable",
        "GraphExecutorFactory": "graph:load_factory",
        "GraphRuntimeFactory": "graph:load_factory",
    }.items()
}
