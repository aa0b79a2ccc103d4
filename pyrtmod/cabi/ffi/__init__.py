"""C's values and calls, by way of ctypes. `convert.py` is the way in for values, and `declaration.py` for calls."""
