"""Entry point for `python -m riskbench`."""

import sys

from riskbench.cli import main

sys.exit(main())
