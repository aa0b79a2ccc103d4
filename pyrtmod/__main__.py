import sys

from pyrtmod.cli.main import main

sys.exit(main())
