"""The files that people keep a model's weights in."""
