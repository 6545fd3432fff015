"""Runs beside a sandbox, and cleans up after it however it ends, even by SIGKILL.

It reads `+PID` and `-PID` lines. When its input closes, it kills what is left and removes the folder.
"""

import os
import shutil
import signal
import sys
import time
from contextlib import suppress


def main(folder: str) -> None:
    groups: set[int] = set()
    for line in sys.stdin:
        if line.startswith("+"):
            groups.add(int(line[1:]))
        else:
            groups.discard(int(line[1:]))
    for group in groups:
        with suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)
    if groups:
        time.sleep(0.2)  # They must not write into the folder while it is being removed.
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])
