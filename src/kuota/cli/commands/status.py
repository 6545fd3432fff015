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
@click.option("--nodes", is_flag=True, help="Show racks and nodes instead, with the GPUs that are stranded.")
@click.option("--within", metavar="FLAVOR[/BLOCK[/RACK]]", default="", help="Like --nodes, for that part only.")
@click.option("--limit", type=click.IntRange(0, 10_000), help="The most jobs (20), or racks and nodes (100), to list.")
@data_option
@kueue_config_option
@cluster_options
def command(
    namespace: str | None,
    all_namespaces: bool,
    watching: bool,
    nodes: bool,
    within: str,
    limit: int | None,
    output: str | None,
    **cluster: Any,
) -> None:
    """Show the cohort tree, the quota that is used, borrowed and lent, and who waits."""
    from kuota.cli.insight_client import InsightClient, ask
    from kuota.cli.output import overview

    async def show(insight: InsightClient) -> None:
        async def fetch(namespace: str | None) -> overview.AnyOverview:
            if nodes or within:
                return await insight.nodes(within, 100 if limit is None else limit)
            return await insight.overview(namespace, limit=20 if limit is None else limit)

        first = await fetch("" if all_namespaces else namespace)
        if watching:
            await overview.watch(first, lambda: fetch(first.metadata.namespace), output)
        else:
            overview.print_once(first, output)

    ask(show, watching, **cluster)
