"""Runs one third-party sizer in a process of its own: a question a line in, a reply a line out."""

import os
import signal
import sys
from importlib.metadata import entry_points

from msgspec import Struct, json

from kuota.sizing import Answer, Question

ENTRY_POINTS = "kuota.sizers"
_LONGEST_CALL = 60  # The controller gives up long before. This is for when the controller has been killed.


class Reply(Struct):
    answer: Answer | None = None
    error: str = ""


def main(name: str) -> None:
    replies = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # What a sizer prints goes to the log.
    signal.alarm(_LONGEST_CALL)
    sizer = entry_points(group=ENTRY_POINTS)[name].load()
    replies.write(b"ready\n")
    signal.alarm(0)
    for line in sys.stdin.buffer:
        signal.alarm(_LONGEST_CALL)
        try:
            reply = json.encode(Reply(sizer(json.decode(line, type=Question))))
        except Exception as error:
            reply = json.encode(Reply(error=f"{type(error).__name__}: {error}"[:500]))
        signal.alarm(0)
        replies.write(reply + b"\n")


if __name__ == "__main__":
    main(sys.argv[1])
