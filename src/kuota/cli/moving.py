"""`kuota migrate` and `kuota uninstall`."""

import os
import shlex
import signal
import time
from pathlib import Path

import click
from msgspec import json

from kuota.api import resources
from kuota.api.config import Configuration
from kuota.api.config_file import Settings, read_settings
from kuota.api.errors import InvalidError, KuotaError
from kuota.cli.files import read_file
from kuota.cli.terminal import printable
from kuota.install import kinds, objects, removal
from kuota.install.migration import backup, handover, kueue, survey
from kuota.kube.client import Client

_MOST_SHOWN = 50


async def migrate(
    client: Client, given: Settings | None, image: str | None, folder: Path, yes: bool, seconds: float
) -> None:
    """Without an image, this only reports."""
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
        _say(f"A move has begun already, and its backup is {saved}.")
        if not image:
            return
    else:
        stock = await survey.take_stock(client)
        _stop_at(problems + await survey.obstacles(client, stock, settings.config))
        counts = ", ".join(f"{resource.kind}: {len(some)}" for resource, some in stock.objects.items() if some)
        _say(f"kuota has all that {kinds.title(found.deployment)} is using ({counts or 'no queues'}).")
        if not any(v["name"] == resources.STORED_VERSION for crd in stock.crds for v in crd["spec"]["versions"]):
            _say(f"There is no way back to this Kueue, which lacks {resources.STORED_VERSION}. Upgrade it to keep one.")
        if not image:
            return
        _confirm("Stop Kueue and start kuota? Running jobs go on.", yes)
        saved = _save(folder, backup.pack(await backup.cluster_id(client), found, stock))
        _say(f"Saved {saved}")
        await handover.begin(client, found, settings, saved)
    await handover.take_over(client, found, settings, image, seconds, _say)
    _say(f"kuota is scheduling. To go back: kuota migrate --back {shlex.quote(saved)}")


async def migrate_back(client: Client, path: Path, yes: bool, seconds: float) -> None:
    found, crds = backup.unpack(read_file(path, backup.MAX_BYTES), str(path), await backup.cluster_id(client))
    _confirm(f"Remove kuota and start {kinds.title(found.deployment)}? Running jobs go on.", yes)
    await handover.give_back(client, found, crds, seconds, _say)
    _say("Kueue is back.")


async def uninstall(client: Client, dry_run: bool, yes: bool, seconds: float) -> None:
    plan = await removal.plan(client)
    if not plan.crds and (move := await handover.begun(client)):
        raise KuotaError(f"a move is half done; finish it, or run: kuota migrate --back {shlex.quote(move.backup)}")
    if not plan.own:
        _say("kuota is not installed.")
        return
    _say("This removes:")
    for line in plan.lines:
        _say(f"  {line}")
    _say("No job is deleted. Those that wait stay suspended." if plan.crds else "The queues stay, for Kueue.")
    if not dry_run:
        _confirm("Remove them?", yes)
        await removal.uninstall(client, plan, seconds)
        _say("Removed.")


def _stop_at(problems: list[str]) -> None:
    for problem in problems[:_MOST_SHOWN]:
        _say(f"  {problem}")
    if len(problems) > _MOST_SHOWN:
        _say(f"  and {len(problems) - _MOST_SHOWN} more")
    if problems:
        raise KuotaError("the above stands in the way of a move; nothing was changed")


def _confirm(question: str, yes: bool) -> None:
    if not yes:
        # The loop cannot act on Ctrl-C while this blocks it.
        loop_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            click.confirm(question, abort=True)
        finally:
            signal.signal(signal.SIGINT, loop_handler)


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


def _say(line: str) -> None:
    click.echo(printable(line))
