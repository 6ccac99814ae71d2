"""`python -m oct_despeckle`, which `torchrun -m` needs."""

import sys

from oct_despeckle.cli import program

sys.exit(program())
