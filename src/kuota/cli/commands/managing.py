"""Sizing, checking and changing jobs and queues."""

import click

COMMANDS: list[click.Command] = []
