from pyrtmod.tvm.conventions import exception_for as exception_for
from pyrtmod.tvm.conventions import text_of as text_of
