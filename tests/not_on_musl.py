"""The tests that cannot apply to musl, by reason. A test can also be marked `glibc`."""

import inspect
import sys
import sysconfig

IS_MUSL = sys.platform == "linux" and "musl" in sysconfig.get_config_var("HOST_GNU_TYPE")
# An entry is a piece of a test's source, or its name if it begins with "test_".
NOT_ON_MUSL = {
    "musl never unmaps a library": [
        "not is_mapped(",
        "test_a_callback_outlives_its_library_while_the_user_keeps_it",
        "test_thunks_do_not_pile_up",
        "test_opening_and_closing_leaks_no_mapping",
        "test_a_damaged_entry_is_replaced",  # it overwrites a closed file
        "test_a_library_stays_once_an_address_came_out",
        "test_closing_during_another_threads_call",
        "test_a_finalizer_in_a_cycle_can_still_call",
        "test_a_mapped_library_refuses_other_symbols",
        "test_host_symbols_leak_nothing",  # each round gives the same file other symbols
        "test_16_threads_load_call_reload_and_close",
        "test_10_000_loads_stay_flat",
        "test_10_000_graph_models_stay_flat",
    ],
    "musl has no RTLD_DEEPBIND": ["deepbind=True"],
    "musl ignores symbol versions": ["--version-script"],
    "musl does not know a library by its SONAME": ["test_a_preload_serves_a_later_library"],
    "musl's dlsym passes over a symbol whose value is 0": ["test_a_symbol_whose_value_is_null"],
    "musl binds a file only once, so that is refused": [
        "test_a_library_that_was_mapped_plainly_still_gets_its_services"
    ],
    "it expects the words of glibc's loader": ["test_a_missing_dependency_at_depth", "test_static_tls_exhaustion"],
    "musl's start-up files export _init and _fini": ["test_cli.py::test_inspect"],
    "musl's math.h has too few integer constants for it": ["test_sizes_offsets_and_constants_equal_the_compilers[m]"],
    "on musl, calling an undefined function is a SIGSEGV": ["status 127"],
    "musl ignores a request for an executable stack": ["test_a_refused_executable_stack"],
    "musl-gcc links no 32-bit code": ['"-m32"'],
    "Debian has no C++ or OpenMP runtime for musl": ['language="cc"', "-fopenmp"],
}
_ENTRIES = [entry for entries in NOT_ON_MUSL.values() for entry in entries]


def is_listed(item):
    if item.get_closest_marker("musl"):
        return False
    source = inspect.getsource(item.function)
    names = item.name, item.originalname, f"{item.path.name}::{item.originalname}"
    return any(entry in (names if entry.startswith("test_") else source) for entry in _ENTRIES)
