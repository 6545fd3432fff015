"""`kuota status`."""

from typing import Any

import click

from kuota.cli.options import (
    checked_namespace_option,
    cluster_options,
    data_option,
    everywhere_option,
    kueue_config_option,
)


@click.command("status")
@checked_namespace_option
@everywhere_option
@click.option("-w", "--watch", "watching", is_flag=True, help="Keep it up to date.")
@click.option("--limit", type=click.IntRange(0, 10_000), default=20, show_default=True, help="The most jobs to list.")
@data_option
@kueue_config_option
@cluster_options
def command(
    namespace: str | None, all_namespaces: bool, watching: bool, limit: int, output: str | None, **cluster: Any
) -> None:
    """Show the cohort tree, the quota that is used, borrowed and lent, and who waits."""
    from kuota.cli.insight_client import InsightClient, ask
    from kuota.cli.output import overview

    async def show(insight: InsightClient) -> None:
        first = await insight.overview("" if all_namespaces else namespace, limit=limit)
        if watching:
            await overview.watch(first, lambda: insight.overview(first.metadata.namespace, limit=limit), output)
        else:
            overview.print_once(first, output)

    ask(show, watching, **cluster)
