"""A file for each command: its flags and its work. `cli/main.py` lists them.

The commands that look at the queue import their work only when they run, so that their help and completion are quick.
"""
