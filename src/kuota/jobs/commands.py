"""Finds sizes that are written into command lines. No operator rewrites those, so they must not change."""

import re
from collections.abc import Iterator

from kuota.api.documents import Json, dig

_PODS = "n_?nodes|num_nodes|num_machines|num_hosts|num_train_workers"
_GPUS = "n_?procs?_per_node|(?:n_?|num_)?gpus_per_(?:node|worker|pod)|num_gpus|n_gpus|devices|local_world_size"
_BOTH = "num_processes|world_size|(?:tensor|pipeline)_(?:model_)?parallel_size"


def _setting(words: str) -> str:
    # `--nnodes=1:4` lets the count vary, and `$NNODES` is no number at all.
    return rf"""(?:--)?(?<![a-z0-9])(?:{words})["']?(?:\s*[=:]\s*|\s+)["']?(?!1:)[0-9]+""".replace("_", "[-_]")


_MPI = r"\b(?:mpirun|mpiexec|horovodrun)\b[^;&|]{0,2000}?\s(--?np?\s+[0-9]+)"
_FIXES_COUNT = re.compile(f"({_setting(f'{_PODS}|(?<!local_)(?:{_BOTH})')})|{_MPI}", re.IGNORECASE)
_FIXES_GPUS = re.compile(f"({_setting(f'{_GPUS}|{_BOTH}')})|{_MPI}", re.IGNORECASE)


def command_lines(template: Json) -> Iterator[str]:
    for container in dig(template, "spec.containers", []):
        yield " ".join(map(str, [*dig(container, "command", []), *dig(container, "args", [])]))
        for variable in dig(container, "env", []):
            if not variable["name"].startswith("KUOTA_"):
                yield f"{variable['name']}={variable.get('value', '')}"


def fixed_dimensions(lines: list[str]) -> tuple[str, str]:
    """The words that fix the number of pods, and those that fix the GPUs in each; empty where none do."""

    def first(pattern: re.Pattern[str]) -> str:
        return next((match[1] or match[2] for match in map(pattern.search, lines) if match), "")

    return first(_FIXES_COUNT), first(_FIXES_GPUS)
