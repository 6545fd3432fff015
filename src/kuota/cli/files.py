"""Reading and writing users' files, with errors that name the file."""

from pathlib import Path

from kuota.api.config import Configuration
from kuota.api.config_file import read_configuration
from kuota.api.errors import KuotaError
from kuota.api.manifests import MAX_BYTES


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


def load_configuration(path: Path | None) -> Configuration:
    return read_configuration(read_file(path), str(path)) if path else Configuration()
