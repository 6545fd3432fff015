"""Gathers objects from files, folders and kustomizations."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from kuota.api.documents import Json, dig, put
from kuota.api.errors import InvalidError, KuotaError
from kuota.api.manifests import MAX_BYTES, read_located, read_manifests
from kuota.check.findings import Finding, Item
from kuota.files import read_file

_SUFFIXES = (".yaml", ".yml", ".json")
_KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_INCLUDES = ("resources", "bases", "components")
# A kustomization with no other keys is read here, which needs no program and keeps every line number.
_PLAIN_KEYS = {"apiVersion", "kind", "metadata", "resources", "bases", "namespace"}
_REMOTE = re.compile(r"[a-z+]+://|git@|git::|[\w-]+(\.[\w-]+)+[/:]")
_BUILD_SECONDS = 120


class _Kustomization:
    """One with all that it includes."""

    def __init__(self) -> None:
        self.folders: set[Path] = set()
        self.plain = True
        self.complete = True


class Sources:
    def __init__(self, paths: Sequence[Path]) -> None:
        self.findings: list[Finding] = []
        self.items: list[Item] = []
        self._seen: set[Path] = set()
        for path in paths:
            if str(path) == "-":
                self.items += self._parse(sys.stdin.buffer.read(MAX_BYTES + 1), "stdin", strict=True)
            elif path.is_dir() or path.name in _KUSTOMIZATIONS:
                self._walk(path if path.is_dir() else path.parent)
            else:
                self._add_file(path, strict=True)

    def _walk(self, top: Path) -> None:
        kustomized, files = [], []
        for name, folders, inside in os.walk(top, onerror=self._unreadable):
            folder = Path(name)
            folders[:] = sorted(each for each in folders if not each.startswith("."))
            if _kustomization_in(folder):
                kustomized.append(folder)
                if folder == top:
                    break
            elif "Chart.yaml" in inside:
                self.findings.append(Finding(name, None, "warning", "", "a Helm chart is not read; pipe it to `-`"))
                folders.clear()
            elif not any(parent in kustomized for parent in folder.parents):
                files += [folder / file for file in sorted(inside) if file.endswith(_SUFFIXES) and file[0] != "."]
        # A base is checked through the overlays that use it, since it may make no sense alone.
        read = [(folder, whole := _Kustomization(), self._include(folder, whole, ())) for folder in kustomized]
        included = {other for folder, whole, _ in read for other in whole.folders if other != folder.resolve()}
        for folder, whole, items in read:
            if folder.resolve() not in included:
                self.items += items if whole.plain else self._build(folder, items) if whole.complete else []
        for file in files:
            self._add_file(file, strict=False)

    def _unreadable(self, error: OSError) -> None:
        self.findings.append(Finding(str(error.filename), None, "error", "", f"cannot be read: {error.strerror}"))

    def _add_file(self, path: Path, strict: bool) -> None:
        if path.resolve() not in self._seen:
            self.items += self._read(path, strict)

    def _read(self, path: Path, strict: bool) -> list[Item]:
        self._seen.add(path.resolve())
        return self._parse(read_file(path), str(path), strict)

    def _parse(self, data: bytes, source: str, strict: bool) -> list[Item]:
        """A file that was merely found in a folder may be some other program's."""
        try:
            located = read_located(data, source)
        except InvalidError as error:
            line, _, problem = str(error).removeprefix(f"{source}:").partition(" ")
            self.findings.append(Finding(source, int(line.rstrip(":") or 0) or None, "error", "", problem))
            return []
        items = []
        for obj, node in located:
            if isinstance(obj, dict) and (strict or "apiVersion" in obj or obj.keys() >= {"kind", "metadata"}):
                items.append(Item(obj, source, node))
            elif strict:
                self.findings.append(Item({}, source, node).error("expected an object with apiVersion and kind"))
        return items

    def _include(self, folder: Path, whole: _Kustomization, above: tuple[Path, ...]) -> list[Item]:
        file = _kustomization_in(folder)
        assert file
        whole.folders.add(here := folder.resolve())
        items: list[Item] = []
        for own in self._read(file, strict=True):
            whole.plain &= own.obj.keys() <= _PLAIN_KEYS
            for field, entry in _entries(own.obj):
                path = Path(os.path.normpath(folder / entry))
                if path.is_file():
                    items += self._read(path, strict=True)
                elif _kustomization_in(path) and path.resolve() not in (*above, here):
                    items += self._include(path, whole, (*above, here))
                else:
                    whole.complete = False
                    self.findings.append(_not_included(own, field, entry, path))
            if namespace := own.obj.get("namespace"):
                for item in (item for item in items if isinstance(item.obj.get("metadata"), dict)):
                    put(item.obj, "metadata.name" if item.key.kind == "Namespace" else "metadata.namespace", namespace)
        return items

    def _build(self, folder: Path, written: list[Item]) -> list[Item]:
        """What kustomize makes of it, each object with the place of the one that it was made from."""
        programs = (("kustomize", "build"), ("kubectl", "kustomize"), ("oc", "kustomize"))
        if not (command := next((each for each in programs if shutil.which(each[0])), None)):
            raise KuotaError(f"{folder} changes its resources, so checking it needs kustomize or kubectl on the PATH")
        file = str(_kustomization_in(folder))
        try:
            done = subprocess.run([*command, str(folder.resolve())], capture_output=True, timeout=_BUILD_SECONDS)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise KuotaError(f"cannot build {folder}: {error}") from None
        if done.returncode:
            lines = [line for line in done.stderr.decode(errors="replace").splitlines() if not line.startswith("#")]
            self.findings.append(Finding(file, None, "error", "", " ".join(lines)))
            return []
        items = []
        for obj in read_manifests(done.stdout, file):
            made = Item(obj, file)
            # Its name may have been given a prefix or a suffix.
            origins = [item for item in written if item.key[:2] == made.key[:2] and item.key.name in made.key.name]
            origin = max(origins, key=lambda item: (len(item.key.name), item.key == made.key), default=made)
            items.append(Item(obj, origin.file, origin.node))
        return items


def _kustomization_in(folder: Path) -> Path | None:
    return next((folder / name for name in _KUSTOMIZATIONS if (folder / name).is_file()), None)


def _entries(kustomization: Json) -> Iterator[tuple[str, str]]:
    for key in _INCLUDES:
        listed = dig(kustomization, key, [])
        for index, entry in enumerate(listed if isinstance(listed, list) else [listed]):
            yield f"{key}[{index}]", str(entry)[:200]


def _not_included(kustomization: Item, field: str, entry: str, path: Path) -> Finding:
    if not path.exists() and _REMOTE.match(entry):
        return kustomization.warning(f"{field}: is remote, and is not fetched; pipe `kustomize build` to `-`")
    problem = "includes itself" if _kustomization_in(path) else "is neither a file nor a kustomization"
    return kustomization.error(f"{field}: {entry} {problem}")
