"""Tensors, and their exchange with buffers, DLPack and native code."""
