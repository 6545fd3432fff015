"""`kuota migrate`."""

import os
import shlex
import time
from pathlib import Path

import click
from msgspec import json

from kuota import files
from kuota.api import resources
from kuota.api.config import Configuration
from kuota.api.config_file import Settings, read_settings
from kuota.api.errors import InvalidError, KuotaError
from kuota.cli import runtime
from kuota.cli.options import cluster_options, config_option, image_option, timeout_option, yes_option
from kuota.cli.output.terminal import confirm, say
from kuota.files import read_file
from kuota.install import kinds, objects
from kuota.install.migration import backup, handover, kueue, survey
from kuota.kube.client import Client

_MOST_SHOWN = 50


@click.command("migrate")
@image_option
@config_option
@click.option("--dry-run", is_flag=True, help="Only report what stands in the way.")
@click.option("--backup-dir", type=click.Path(path_type=Path), default=".", help="Where to save the backup.")
@click.option("--back", type=click.Path(path_type=Path), metavar="BACKUP", help="Go back to the Kueue in this backup.")
@yes_option
@timeout_option
@cluster_options
def command(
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
    if back and (image or dry_run or config_file):
        raise click.UsageError("--back takes no --image, --config or --dry-run")
    if not (image or dry_run or back):
        raise click.UsageError("give --image, --dry-run or --back")
    settings = files.load_settings(config_file)

    async def move(client: Client) -> None:
        if back:
            await _migrate_back(client, back, yes, timeout)
        else:
            given = settings if config_file else None
            await _migrate(client, given, None if dry_run else image, backup_dir, yes, timeout)

    runtime.connected(kubeconfig, context, move, settings.config)


async def _migrate(
    client: Client, given: Settings | None, image: str | None, folder: Path, yes: bool, seconds: float
) -> None:
    """Without an image, this only reports."""
    say(f"Looking at {client.destination}.")
    record = await handover.begun(client)
    found = await (kueue.find(client, record.deployment, record.kueue_settings) if record else kueue.find(client))
    inherited = record.kuota_settings if record else found.settings_for_kuota()
    problems = await kueue.restorers(client, found)
    try:
        settings = given or read_settings([(json.encode(inherited), "Kueue's Configuration")])
        objects.installation(settings.config, settings.document, "")
    except InvalidError as error:
        problems.append(f"{error} (--config takes a corrected copy)")
        settings = Settings(Configuration(), {})
    if record:
        _stop_at(problems)
        saved = record.backup
        say(f"A move has begun already, and its backup is {saved}.")
        if not image:
            return
    else:
        contents = await survey.read_cluster(client)
        _stop_at(problems + await survey.problems_in(client, contents, settings.config))
        counts = ", ".join(f"{resource.kind}: {len(some)}" for resource, some in contents.objects.items() if some)
        say(f"kuota has all that {kinds.title(found.deployment)} is using ({counts or 'no queues'}).")
        if not any(v["name"] == resources.STORED_VERSION for crd in contents.crds for v in crd["spec"]["versions"]):
            say(f"There is no way back to this Kueue, which lacks {resources.STORED_VERSION}. Upgrade it to keep one.")
        if not image:
            return
        confirm(client.destination, "Stop Kueue and start kuota? Running jobs go on.", yes)
        saved = _save(folder, backup.pack(await backup.cluster_id(client), found, contents))
        say(f"Saved {saved}")
        await handover.begin(client, found, settings, saved)
    await handover.take_over(client, found, settings, image, seconds, say)
    say(f"kuota is scheduling. To go back: kuota migrate --back {shlex.quote(saved)}")


async def _migrate_back(client: Client, path: Path, yes: bool, seconds: float) -> None:
    found, crds = backup.unpack(read_file(path, backup.MAX_BYTES), str(path), await backup.cluster_id(client))
    confirm(client.destination, f"Remove kuota and start {kinds.title(found.deployment)}? Running jobs go on.", yes)
    await handover.give_back(client, found, crds, seconds, say)
    say("Kueue is back.")


def _stop_at(problems: list[str]) -> None:
    for problem in problems[:_MOST_SHOWN]:
        say(f"  {problem}")
    if len(problems) > _MOST_SHOWN:
        say(f"  and {len(problems) - _MOST_SHOWN} more")
    if problems:
        raise KuotaError("the above stands in the way of a move; nothing was changed")


def _save(folder: Path, data: bytes) -> str:
    """Only its owner can read it, since pod templates may hold secrets."""
    if len(data) > backup.MAX_BYTES:
        raise KuotaError("the backup would pass 1 GiB; delete finished Workloads first")
    path = folder.resolve() / time.strftime("kueue-backup-%Y%m%d-%H%M%S.json", time.gmtime())
    try:
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise KuotaError(f"cannot write {path}: {error.strerror}") from None
    return str(path)
