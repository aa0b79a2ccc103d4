import threading
import weakref

import numpy as np
import pytest

import pyrtmod
from support import child

KEEP = ["void keep_legacy(DLManagedTensor *)", "void keep_versioned(DLManagedTensorVersioned *)"]


@pytest.mark.parametrize("keep", KEEP)
@pytest.mark.parametrize("drop", ["drop", "drop_on_thread"])
def test_kept_until_dropped_and_released_on_a_python_thread(lib, keep, drop):
    keeper, released_on = pyrtmod.load_module(lib("keeper")), []
    values = np.full(3, 2.5)
    weakref.finalize(values, lambda: released_on.append(threading.get_ident()))
    keeper.declare(keep)(values)
    del values
    pyrtmod.empty(1)
    assert keeper.declare("double first(void)")() == 2.5 and released_on == []
    keeper.declare(f"void {drop}(void)")()
    pyrtmod.empty(1)
    pyrtmod.empty(1)
    assert released_on == [threading.get_ident()]


@pytest.mark.parametrize("keep", KEEP)
def test_dropped_during_and_after_shutdown(lib, keep):
    code = """
        import numpy as np
        class DropsAtShutdown:
            def __del__(self):
                self.drop()
        early, late = pyrtmod.load_module(one), pyrtmod.load_module(two)
        for keeper in (early, late):
            keeper.declare(keep)(np.full(1 << 20, 2.5))
        guard = DropsAtShutdown()
        guard.drop = early.declare("void drop_on_thread(void)")
        late.declare("void drop_at_exit(void)")()
    """
    one = lib("keeper")
    assert child(code, one=one, two=lib("keeper", f"two{one.suffix}"), keep=keep) == "at exit: 2.5"


def test_a_dltensor_parameter_sees_the_true_layout(lib):
    stride = pyrtmod.load_module(lib("keeper")).declare("int64_t stride(const DLTensor *, int)")
    assert stride(np.zeros((4, 6))[::2], 0) == 12
