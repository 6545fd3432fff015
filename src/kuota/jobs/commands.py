"""Finds sizes that are written into command lines. No operator rewrites those, so they must not change."""

import re
from collections.abc import Iterator

from kuota.api.documents import Json, dig

_PODS = "n_?nodes|num_nodes|num_machines|num_hosts|num_train_workers"
_GPUS = (
    "(?:n_?procs?|ntasks|(?:n_?|num_)?gpus)_per_(?:node|worker|pod)|(?:num|n|selected)_gpus|gpu_ids|devices"
    "|local_world_size|i_mpi_perhost|set_default_slots"
)
_BOTH = "num_processes|world_size|(?:tensor|pipeline|data|context|expert)_(?:model_)?parallel_size|[tpd]p_size"


def _setting(words: str, lead: str = "(?:--)?(?<![a-z0-9])") -> str:
    # `--nnodes=1:4` lets the count vary, and `$NNODES` is no number at all.
    number = r"""["']?(?!1:)[0-9]{1,9}(?:,[0-9]{1,9}){0,15}"""
    return rf"""{lead}(?:{words})["']?(?:\s*+[=:]\s*+|\s++){number}""".replace("_", "[-_]")


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_FIXES_COUNT = _any_of(_setting(f"{_PODS}|(?<!local_)(?:{_BOTH})"), _setting("tp", lead="--"))
_FIXES_GPUS = _any_of(
    _setting(f"{_GPUS}|{_BOTH}"), _setting("gpus|tp", lead="--"), r"\bppr:[0-9]{1,9}:(?:node|socket|package|numa)"
)
# These mean something else to other programs, so they count only after an MPI launcher.
_MPI_LAUNCHER = re.compile(r"\b(?:mpirun|mpiexec|orterun|horovodrun)\b([^;&|]*)")
_MPI_RANKS = r"--?(?:np?|num-proc)[\s=]++[0-9]{1,9}|(?:-H|--?hosts?)[\s=]++[^\s$]{1,60}(?=[\s,]|$)"
_MPI_FIXES_COUNT = re.compile(rf"(?<=\s)(?:{_MPI_RANKS})")
_MPI_FIXES_GPUS = re.compile(rf"(?<=\s)(?:{_MPI_RANKS}|--?(?:N|npernode|npersocket|ppn|perhost)[\s=]++[0-9]{{1,9}})")


def command_lines(template: Json) -> Iterator[str]:
    for container in dig(template, "spec.containers", []):
        yield " ".join(map(str, [*dig(container, "command", []), *dig(container, "args", [])]))
        for variable in dig(container, "env", []):
            if not variable["name"].startswith("KUOTA_"):
                yield f"{variable['name']}={variable.get('value', '')}"


def fixed_dimensions(lines: list[str]) -> tuple[str, str]:
    """The words that fix the number of pods, and those that fix the GPUs in each; empty where none do."""

    mpi_options = [options for line in lines for options in _MPI_LAUNCHER.findall(line)]

    def first(pattern: re.Pattern[str], texts: list[str]) -> str:
        return next((" ".join(match[0].split()) for match in map(pattern.search, texts) if match), "")

    return (
        first(_FIXES_COUNT, lines) or first(_MPI_FIXES_COUNT, mpi_options),
        first(_FIXES_GPUS, lines) or first(_MPI_FIXES_GPUS, mpi_options),
    )
