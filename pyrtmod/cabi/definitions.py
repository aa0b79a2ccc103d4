"""Moved to pyrtmod.cabi.scope."""

from pyrtmod.cabi.scope import Definitions as Definitions
from pyrtmod.cabi.scope import Source as Source
from pyrtmod.cabi.scope import platform_name as platform_name
