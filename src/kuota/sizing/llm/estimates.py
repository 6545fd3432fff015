"""The memory that a run needs on each GPU, and how long it takes."""

import math
from typing import NamedTuple

from kuota.sizing.llm.training import Training

GIB = 2**30
MARGIN = 0.15  # for what the allocator cannot reuse, and for what the formula does not know

_RUNTIME_BYTES = 1.5 * GIB  # the CUDA context, NCCL's buffers and cuBLAS's workspaces
_ADAPTER_RANK = 16
_ADAPTER_WIDTHS = 20  # inputs plus outputs of a layer's seven matrices, in hidden sizes
_QUANTIZED_BYTES = 4.5 / 8  # four bits a weight, and a 32-bit scale for each 64
_LAYER_VALUES = 17  # that one layer keeps for its backward pass, for each token and hidden unit
_LOSS_BYTES = 12  # for each logit: its copy, its log-softmax and its gradient, all in fp32


class Memory(NamedTuple):
    """Bytes on each GPU."""

    weights: float
    gradients: float
    optimizer: float
    activations: float
    logits: float
    overhead: float

    @property
    def estimate(self) -> float:
        return sum(self)

    @property
    def needed(self) -> float:
        return self.estimate * (1 + MARGIN)


def memory_per_gpu(training: Training, gpus: int) -> Memory:
    model, full = training.model, training.method == "full"
    computed = 4 if training.precision == "fp32" else 2  # bytes of a value in the forward pass
    stored = 2 if training.precision == "bf16" else 4
    embeddings = min(2 * model.vocab * model.hidden, model.params)
    layer = (model.params - embeddings) / model.layers

    trained = model.params if full else _ADAPTER_RANK * _ADAPTER_WIDTHS * model.hidden * model.layers
    trained_bytes = stored if full else 4  # PEFT keeps adapters in fp32.
    frozen = {
        "full": 0,
        "lora": model.params * stored,
        "qlora": layer * model.layers * _QUANTIZED_BYTES + embeddings * stored,
    }[training.method]
    state_bytes = {"adamw": 2 * trained_bytes, "adamw-8bit": 2, "adafactor": 0, "sgd": trained_bytes}

    # Each ZeRO stage spreads one more thing over the GPUs: optimizer state, then gradients, then weights.
    stage = {"ddp": 0, "zero1": 1, "zero2": 2, "zero3": 3, "fsdp": 3}[training.sharding] if gpus > 1 else 0
    # Whole copies of the embeddings, the current layer and the next, and of their gradients if they are trained.
    gathered = (embeddings + 2 * layer) * computed * (2 if full else 1) if stage == 3 else 0

    tokens = training.seq_len * (training.micro_batch or math.ceil(training.batch / gpus))
    # Checkpointing keeps only each layer's input, and works one layer out again at a time.
    kept = model.layers + _LAYER_VALUES if training.checkpointing else model.layers * _LAYER_VALUES
    return Memory(
        weights=(frozen + trained * trained_bytes) / (gpus if stage >= 3 else 1),
        gradients=trained * trained_bytes / (gpus if stage >= 2 else 1),
        optimizer=trained * state_bytes[training.optimizer] / (gpus if stage >= 1 else 1),
        activations=tokens * model.hidden * kept * computed,
        logits=tokens * model.vocab * (computed + _LOSS_BYTES),
        overhead=gathered + _RUNTIME_BYTES,
    )


def fits(training: Training, gpus: int, gpu_memory: float) -> bool:
    return training.divides_among(gpus) and memory_per_gpu(training, gpus).needed <= gpu_memory


def run_seconds(training: Training, gpus: int, tflops: float | None) -> float | None:
    """Rough: the arithmetic, over what the GPUs sustain. None if either is unknown."""
    if not (training.tokens and tflops):
        return None
    model = training.model
    # Forward, backward to the inputs, backward to the weights if they are trained, and forward again.
    passes = 2 + (training.method == "full") + training.checkpointing
    matrices = 2 * model.params * model.active_share * passes
    attention = 2 * model.layers * model.hidden * training.seq_len * (3 + training.checkpointing)
    return training.tokens * training.epochs * (matrices + attention) / (gpus * tflops * 1e12)
