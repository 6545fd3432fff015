"""The yardstick's modules, from the folder that KUOTA_SHARED names."""

import os
import sys
from pathlib import Path

SHARED = Path(os.environ.get("KUOTA_SHARED", "../shared"))
sys.path.insert(0, str(SHARED / "yardstick"))
sys.dont_write_bytecode = True


import load  # noqa: E402
from cluster import running  # noqa: E402

__all__ = ["SHARED", "load", "running"]
