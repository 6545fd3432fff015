"""`kuota run`."""

from pathlib import Path

import click

from kuota import files
from kuota.cli import runtime
from kuota.cli.options import cluster_options, config_option
from kuota.cli.output import logs
from kuota.controller.app import run_controller
from kuota.install.installer import register_self


@click.command("run")
@config_option
@click.option("--register", is_flag=True, help="First make the webhooks follow the configuration, as the pods do.")
@click.option("--log-level", type=click.Choice(["info", "warning", "error"]), default="info", show_default=True)
@cluster_options
def command(
    config_file: tuple[Path, ...], register: bool, log_level: str, kubeconfig: str | None, context: str | None
) -> None:
    """Run the controller in the foreground."""
    logs.configure_logging(log_level)
    config = files.load_configuration(config_file)

    async def control() -> None:
        async with runtime.connect(kubeconfig, context, config) as client:
            if register:
                await register_self(client, config)
            await run_controller(client, config)

    runtime.run(control())
