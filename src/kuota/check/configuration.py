"""Finds the Configuration among objects: bare, in kuota's or Kueue's ConfigMap, or as OpenShift's resource."""

from kuota.api import config_openshift, names
from kuota.api.config import Configuration
from kuota.api.config_file import parse_configuration, read_settings
from kuota.api.errors import InvalidError
from kuota.check.findings import Finding, Item
from kuota.install.objects import CONFIG_MAP
from kuota.jobs.registry import frameworks_of

CONFIG_MAP_NAMES = (CONFIG_MAP, "kueue-manager-config")
_GROUP = f"config.{names.GROUP}"
_KINDS = {(_GROUP, "Configuration"), (config_openshift.API_VERSION.partition("/")[0], config_openshift.KIND)}


def configuration_in(items: list[Item], findings: list[Finding]) -> Configuration | None:
    """The first that can be used. What is wrong with any of them is added to `findings`."""
    usable = []
    for item in items:
        try:
            if config := _read(item):
                frameworks_of(config)
                usable.append(config)
        except InvalidError as error:
            findings.append(item.finding("warning" if item.live else "error", str(error)))
    return usable[0] if usable else None


def _read(item: Item) -> Configuration | None:
    key, data = item.key, item.obj.get("data")
    if key[:2] in _KINDS:
        return parse_configuration(item.obj)
    if key.kind == "ConfigMap" and key.name.startswith(CONFIG_MAP_NAMES) and isinstance(data, dict) and data:
        return read_settings([(str(data[file]).encode(), f"data[{file}]") for file in sorted(data, key=str)]).config
    return None
