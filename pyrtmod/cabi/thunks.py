"""Moved to pyrtmod.cabi.callbacks."""

import sys

from pyrtmod.cabi import callbacks

sys.modules[__name__] = callbacks
