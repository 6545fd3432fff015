"""Keeps users' text from driving the terminal."""

import re


def printable(text: str) -> str:
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", text)
