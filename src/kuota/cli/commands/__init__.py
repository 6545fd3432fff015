"""A file for each command: its flags and its work. `cli/main.py` lists them."""
