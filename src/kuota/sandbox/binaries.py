"""Finds etcd and the Kubernetes programs, fetching them from conda-forge the first time."""

import fcntl
import os
import shutil
import sys
from pathlib import Path

from platformdirs import user_cache_path

from kuota.api.errors import KuotaError

PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl")
_VERSION = "1.34"
_PACKAGES = (f"kubernetes-server={_VERSION}", f"kubernetes-client={_VERSION}", "etcd")


async def find_binaries() -> Path:
    """The folder that holds them."""
    if given := os.environ.get("KUBEBUILDER_ASSETS"):
        if missing := [name for name in PROGRAMS if not shutil.which(name, path=given)]:
            raise KuotaError(f"KUBEBUILDER_ASSETS ({given}) lacks {', '.join(missing)}; unset it to have them fetched")
        return Path(os.path.abspath(given))  # noqa: PTH100
    cache = user_cache_path("kuota", ensure_exists=True)
    prefix = cache / f"kubernetes-{_VERSION}"
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Another sandbox may be fetching them right now.
        if not (prefix / "complete").exists():
            await _fetch(prefix, cache / "downloads")
            (prefix / "complete").touch()
    return prefix / "bin"


async def _fetch(prefix: Path, downloads: Path) -> None:
    import rattler  # Only needed once.

    print(f"Fetching Kubernetes {_VERSION} and etcd from conda-forge into {prefix}", file=sys.stderr)
    shutil.rmtree(prefix, ignore_errors=True)
    try:
        gateway = rattler.Gateway(cache_dir=downloads, show_progress=True)
        records = await rattler.solve(
            ["conda-forge"], _PACKAGES, gateway, virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, prefix, cache_dir=downloads, show_progress=True)
    except Exception as error:
        advice = f"set KUBEBUILDER_ASSETS to a folder with {', '.join(PROGRAMS)}"
        raise KuotaError(f"could not fetch them ({str(error).splitlines()[0]}); try again, or {advice}") from None
    shutil.rmtree(downloads, ignore_errors=True)
