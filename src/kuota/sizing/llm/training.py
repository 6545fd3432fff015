"""A description of a fine-tuning run, read from annotations or from flags of the same names."""

import re
from collections.abc import Callable, Collection, Mapping
from decimal import Decimal
from typing import NamedTuple, TypeVar

from kuota.sizing import InvalidError
from kuota.sizing.llm import models
from kuota.sizing.llm.models import Model

T = TypeVar("T")

METHODS = ("full", "lora", "qlora")
PRECISIONS = ("bf16", "mixed", "fp32")
OPTIMIZERS = ("adamw", "adamw-8bit", "adafactor", "sgd")
SHARDINGS = ("fsdp", "zero3", "zero2", "zero1", "ddp")


class Training(NamedTuple):
    model: Model
    method: str
    seq_len: int
    batch: int  # sequences in each optimizer step, over all GPUs
    micro_batch: int | None = None  # sequences on one GPU at a time, where gradients are accumulated
    precision: str = PRECISIONS[0]
    optimizer: str = OPTIMIZERS[0]
    sharding: str = SHARDINGS[0]
    checkpointing: bool = True
    tokens: int | None = None  # in the dataset
    epochs: float = 1

    def divides_among(self, gpus: int) -> bool:
        return self.batch % (gpus * (self.micro_batch or 1)) == 0


_SHAPE = ("params", "hidden", "layers", "vocab")
SETTINGS = ("model", *_SHAPE, *(field.replace("_", "-") for field in Training._fields[1:]))
_SCALES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "t": 10**12}


def read_training(written: Mapping[str, str], label: Callable[[str], str], model: Model | None = None) -> Training:
    """`label` gives a setting's name as the user wrote it, for errors."""

    def optional(key: str, read: Callable[[str], T]) -> T | None:
        try:
            return read(written[key].strip()) if key in written else None
        except InvalidError as error:
            raise InvalidError(f"{label(key)}: {error}") from None

    def required(key: str, read: Callable[[str], T], default: T | None = None) -> T:
        if (value := optional(key, read) or default) is None:
            unless = f", unless {label('model')} is given" if key in _SHAPE else ""
            raise InvalidError(f"{label(key)} is required{unless}")
        return value

    def choice(key: str, choices: tuple[str, ...]) -> str:
        return required(key, _one_of(choices), choices[0])

    if unknown := written.keys() - SETTINGS:
        raise InvalidError(f"{label(min(unknown))}: there is no such setting, only {', '.join(SETTINGS)}")
    model = optional("model", models.named) or model
    if model is None and written.keys().isdisjoint(_SHAPE):
        raise InvalidError(f"{label('model')} is required, or else the model's {', '.join(_SHAPE)}")
    training = Training(
        Model(
            required("params", _parameters, model.params if model else None),
            required("hidden", _whole, model.hidden if model else None),
            required("layers", _whole, model.layers if model else None),
            required("vocab", _whole, model.vocab if model else None),
            model.active_share if model else 1,
        ),
        required("method", _one_of(METHODS)),
        required("seq-len", _whole),
        required("batch", _whole),
        optional("micro-batch", _whole),
        choice("precision", PRECISIONS),
        choice("optimizer", OPTIMIZERS),
        choice("sharding", SHARDINGS),
        choice("checkpointing", ("true", "false")) == "true",
        optional("tokens", lambda text: int(number(text))),
        float(required("epochs", number, Decimal(1))),
    )
    if not training.divides_among(1):
        raise InvalidError(
            f"{label('micro-batch')}: {training.micro_batch} does not divide the batch of {training.batch}"
        )
    return training


def number(text: str) -> Decimal:
    match = re.fullmatch(r"([0-9]{1,16}(?:\.[0-9]{1,9})?(?:e\+?[0-9]{1,2})?) ?([kmbt]?)", text.lower())
    if not match or not 0 < (value := Decimal(match[1]) * _SCALES[match[2]]) <= 10**15:
        raise InvalidError(f"{text[:40]!r} is not a number above 0 and up to 1000T, such as 3, 350M or 8.1B")
    return value


def _parameters(text: str) -> float:
    if (value := number(text)) < 10**6:  # "8" for 8B would fit anywhere.
        raise InvalidError(f"{text!r} is under a million parameters. Give a unit, as in 350M or 8.1B")
    return float(value)


def _whole(text: str) -> int:
    if not (re.fullmatch("[0-9]{1,8}", text) and int(text)):
        raise InvalidError(f"{text[:40]!r} is not a whole number from 1 to 99999999")
    return int(text)


def _one_of(choices: Collection[str]) -> Callable[[str], str]:
    def read(text: str) -> str:
        if text.lower() not in choices:
            raise InvalidError(f"{text[:40]!r} is not one of {', '.join(choices)}")
        return text.lower()

    return read
