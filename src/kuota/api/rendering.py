"""Objects as YAML that people can read and diff."""

from collections.abc import Iterable

import yaml

from kuota.api.documents import Json, clone


class _Dumper(yaml.CSafeDumper):
    pass


def _text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    # Kubernetes reads y, n and 1e3 as typed values, and PyYAML would leave them bare.
    ambiguous = text.lower() in ("y", "n") or text[:1].isdigit()
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else '"' if ambiguous else None)


_Dumper.add_representer(str, _text)


def render_manifests(objects: Iterable[Json]) -> str:
    # A copy shares no parts, which would be written as aliases.
    return yaml.dump_all(map(clone, objects), Dumper=_Dumper, sort_keys=False, width=116, allow_unicode=True)
