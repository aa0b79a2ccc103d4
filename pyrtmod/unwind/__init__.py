"""C's ways of leaving a call, as exceptions: `exit`, `abort`, unresolved functions, C++ throws and `longjmp`.

The rest of the package uses `traps.py` alone. The other files are imported when C first runs into a trap.
"""
