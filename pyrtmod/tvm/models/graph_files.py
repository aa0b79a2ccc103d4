from pyrtmod.tvm.models.graph import load_graph_model as load_graph_model
