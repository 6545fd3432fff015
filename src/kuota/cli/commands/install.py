"""`kuota install`."""

from pathlib import Path

import click

from kuota import files
from kuota.api.rendering import render_manifests
from kuota.cli import runtime
from kuota.cli.options import cluster_options, config_option, image_option
from kuota.cli.output.terminal import say
from kuota.install import installer, objects
from kuota.kube.client import Client


@click.command("install")
@image_option
@config_option
@click.option("--dry-run", is_flag=True, help="Print the objects instead, without contacting a cluster.")
@click.option("--webhook-url", help="Instead of --image: where the API server can reach your own `kuota run`.")
@cluster_options
def command(
    image: str | None,
    config_file: tuple[Path, ...],
    dry_run: bool,
    webhook_url: str | None,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Install or upgrade kuota in a cluster."""
    if bool(image) == bool(webhook_url) or (dry_run and not image):
        raise click.UsageError("give --image, or else --webhook-url without --dry-run")
    config, settings = files.load_settings(config_file)
    if image and dry_run:
        click.echo(render_manifests(objects.installation(config, settings, image)), nl=False)
        return

    async def apply(client: Client) -> None:
        say(f"Installing in {client.destination}.")
        if image:
            await installer.install_in_cluster(client, config, settings, image)
            click.echo(f"Installed. Follow it with: kubectl -n {config.namespace} rollout status deployment/kuota")
        elif webhook_url:
            await installer.install_outside(client, config, webhook_url)
            click.echo("Installed the CRDs and webhooks. Labelled jobs are refused until `kuota run` is up.")

    runtime.connected(kubeconfig, context, apply, config)
