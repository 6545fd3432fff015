"""Asks sizers which shapes a job may take, and gives it the one that was admitted."""
