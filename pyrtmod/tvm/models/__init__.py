"""Whole models: the Relax VM and the graph executor."""
