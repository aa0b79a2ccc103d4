from pyrtmod.tvm.models.graph import load_factory as load_factory
