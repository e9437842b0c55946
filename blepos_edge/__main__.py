"""Lets `python -m blepos_edge` stand in for `blepos`."""

import sys

from blepos_edge.cli import main

sys.exit(main())
