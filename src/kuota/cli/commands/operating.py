"""Installing and running the controller."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from kuota.cli.commands.options import cluster_options, config_option

if TYPE_CHECKING:
    from kuota.kube.client import Client

_image_option = click.option("--image", help="kuota's container image, built from its Containerfile.")
_yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask.")
_timeout_option = click.option(
    "--timeout", type=click.IntRange(1), default=300, show_default=True, help="Seconds to wait for each step."
)


@click.command()
@_image_option
@config_option
@click.option("--dry-run", is_flag=True, help="Print the objects instead, without contacting a cluster.")
@click.option("--webhook-url", help="Instead of --image: where the API server can reach your own `kuota run`.")
@cluster_options
def install(
    image: str | None,
    config_file: tuple[Path, ...],
    dry_run: bool,
    webhook_url: str | None,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Install or upgrade kuota in a cluster."""
    from kuota.cli import files, runtime
    from kuota.install import installer, objects
    from kuota.install.rendering import render_manifests

    if bool(image) == bool(webhook_url) or (dry_run and not image):
        raise click.UsageError("give --image, or else --webhook-url without --dry-run")
    config, settings = files.load_settings(config_file)
    if image and dry_run:
        click.echo(render_manifests(objects.installation(config, settings, image)), nl=False)
        return

    async def apply(client: "Client") -> None:
        if image:
            await installer.install_in_cluster(client, config, settings, image)
            click.echo(f"Installed. Follow it with: kubectl -n {config.namespace} rollout status deployment/kuota")
        elif webhook_url:
            await installer.install_outside(client, config, webhook_url)
            click.echo("Installed the CRDs and webhooks. Labelled jobs are refused until `kuota run` is up.")

    runtime.connected(kubeconfig, context, apply, config)


@click.command()
@config_option
@click.option("--register", is_flag=True, help="First make the webhooks follow the configuration, as the pods do.")
@click.option("--log-level", type=click.Choice(["info", "warning", "error"]), default="info", show_default=True)
@cluster_options
def run(
    config_file: tuple[Path, ...], register: bool, log_level: str, kubeconfig: str | None, context: str | None
) -> None:
    """Run the controller in the foreground."""
    from kuota.cli import files, logs, runtime
    from kuota.controller.app import run_controller
    from kuota.install.installer import register_self

    logs.configure_logging(log_level)
    config = files.load_configuration(config_file)

    async def control() -> None:
        async with runtime.connect(kubeconfig, context, config) as client:
            if register:
                await register_self(client, config)
            await run_controller(client, config)

    runtime.run(control())


@click.command()
@_image_option
@config_option
@click.option("--dry-run", is_flag=True, help="Only report what stands in the way.")
@click.option("--backup-dir", type=click.Path(path_type=Path), default=".", help="Where to save the backup.")
@click.option("--back", type=click.Path(path_type=Path), metavar="BACKUP", help="Go back to the Kueue in this backup.")
@_yes_option
@_timeout_option
@cluster_options
def migrate(
    image: str | None,
    config_file: tuple[Path, ...],
    dry_run: bool,
    backup_dir: Path,
    back: Path | None,
    yes: bool,
    timeout: int,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Take over from Kueue, or go back to it, while jobs keep running.

    Without --config, kuota gets the Configuration that Kueue has.
    """
    from kuota.cli import files, moving, runtime

    if back and (image or dry_run or config_file):
        raise click.UsageError("--back takes no --image, --config or --dry-run")
    if not (image or dry_run or back):
        raise click.UsageError("give --image, --dry-run or --back")
    settings = files.load_settings(config_file)

    async def move(client: "Client") -> None:
        if back:
            await moving.migrate_back(client, back, yes, timeout)
        else:
            given = settings if config_file else None
            await moving.migrate(client, given, None if dry_run else image, backup_dir, yes, timeout)

    runtime.connected(kubeconfig, context, move, settings.config)


@click.command()
@click.option("--dry-run", is_flag=True, help="Only say what would be removed.")
@_yes_option
@_timeout_option
@cluster_options
def uninstall(dry_run: bool, yes: bool, timeout: int, kubeconfig: str | None, context: str | None) -> None:
    """Remove kuota and its queues from a cluster. Jobs stay."""
    from kuota.cli import moving, runtime

    runtime.connected(kubeconfig, context, lambda client: moving.uninstall(client, dry_run, yes, timeout))


COMMANDS: list[click.Command] = [install, migrate, uninstall, run]
