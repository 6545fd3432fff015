"""`kuota dashboard`."""

from typing import Any

import click

from kuota.cli.options import checked_namespace_option, cluster_options, everywhere_option, kueue_config_option


@click.command("dashboard")
@checked_namespace_option
@everywhere_option
@click.option("--port", type=click.IntRange(0, 65535), default=8642, show_default=True, help="0 picks a free one.")
@kueue_config_option
@cluster_options
def command(namespace: str | None, all_namespaces: bool, port: int, **cluster: Any) -> None:
    """Serve a live, read-only web page on this machine."""
    from kuota.cli.insight_client import ask
    from kuota.dashboard.server import serve

    ask(lambda insight: serve(insight, "" if all_namespaces else namespace, port, _announce), True, **cluster)


def _announce(url: str) -> None:
    click.echo(f"The dashboard is at {url} (Ctrl-C stops it)")
