import pytest

from support import child


@pytest.mark.linux
def test_idle_memory_is_given_up_before_a_memory_error():
    child("""
        import pytest, resource
        from pyrtmod.arrays.pool import StoragePool
        pyrtmod.empty(1)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (300 << 20),) * 2)
        one, other = StoragePool(64, 4 << 30), StoragePool(64, 4 << 30)
        for megabytes in range(40, 290, 8):  # the last ones fit only if they are not rounded up
            one.take(megabytes << 20)
            other.take(megabytes << 20)
        pyrtmod.empty(280 << 20, "uint8")
        with pytest.raises(MemoryError, match=f"cannot allocate {310 << 20} bytes"):
            one.take(310 << 20)
    """)
