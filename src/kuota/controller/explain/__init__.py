"""Gathers what `status`, `explain` and the dashboard show."""
