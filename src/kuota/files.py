"""Reading and writing users' files, with errors that name the file."""

from collections.abc import Sequence
from pathlib import Path

from kuota.api.config import Configuration
from kuota.api.config_file import Settings, read_settings
from kuota.api.errors import KuotaError
from kuota.api.manifests import MAX_BYTES

Paths = Sequence[Path] | Path | None


def read_file(path: Path, limit: int = MAX_BYTES) -> bytes:
    """Up to one byte past the limit, so that the reader can tell that it was passed."""
    try:
        with path.open("rb") as file:
            return file.read(limit + 1)
    except OSError as error:
        raise KuotaError(f"cannot read {path}: {error.strerror}") from None


def write_file(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise KuotaError(f"cannot write {path}: {error.strerror}") from None


def load_settings(paths: Paths) -> Settings:
    """A folder, such as a mounted ConfigMap, stands for its YAML and JSON files in the order of their names."""
    files: list[Path] = []
    if isinstance(paths, Path):
        paths = [paths]
    for path in paths or ():
        inside = sorted(file for file in path.glob("[!.]*") if file.suffix in (".yaml", ".yml", ".json"))
        if path.is_dir() and not inside:
            raise KuotaError(f"{path} has no .yaml, .yml or .json file")
        files += inside or [path]
    return read_settings([(read_file(file), str(file)) for file in files])


def load_configuration(paths: Paths) -> Configuration:
    return load_settings(paths).config
