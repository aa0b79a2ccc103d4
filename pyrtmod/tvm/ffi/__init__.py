"""Libraries that link libtvm_ffi: the real runtime, its objects, and its table of global functions."""
