"""Check the whole plan against what sampling found."""

import sys
from pathlib import Path

from querybench.errors import exit_with_message
from querybench.pipeline.preflight import accept_plan

with exit_with_message():
    accept_plan(Path(sys.argv[1]), Path(sys.argv[2]))
