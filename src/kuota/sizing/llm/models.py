"""The shape of a language model: from a small table, or from a Hugging Face config.json."""

import json
from typing import Annotated, NamedTuple

import msgspec

from kuota.sizing import InvalidError

MAX_CONFIG_BYTES = 2**20


class Model(NamedTuple):
    params: float
    hidden: int
    layers: int
    vocab: int
    active_share: float = 1  # of the parameters that work on each token; below 1 for a mixture of experts


MODELS = {
    "granite-3.1-2b": Model(2.53e9, 2048, 40, 49155),
    "granite-3.1-8b": Model(8.17e9, 4096, 40, 49155),
    "granite-3.3-8b": Model(8.17e9, 4096, 40, 49159),
    "llama-2-7b": Model(6.74e9, 4096, 32, 32000),
    "llama-2-13b": Model(13.0e9, 5120, 40, 32000),
    "llama-3-8b": Model(8.03e9, 4096, 32, 128256),
    "llama-3-70b": Model(70.6e9, 8192, 80, 128256),
    "llama-3.1-8b": Model(8.03e9, 4096, 32, 128256),
    "llama-3.1-70b": Model(70.6e9, 8192, 80, 128256),
    "llama-3.1-405b": Model(406e9, 16384, 126, 128256),
    "llama-3.2-1b": Model(1.24e9, 2048, 16, 128256),
    "llama-3.2-3b": Model(3.21e9, 3072, 28, 128256),
    "llama-3.3-70b": Model(70.6e9, 8192, 80, 128256),
    "mistral-7b": Model(7.25e9, 4096, 32, 32768),
    "mixtral-8x7b": Model(46.7e9, 4096, 32, 32000, active_share=0.28),
    "qwen2.5-1.5b": Model(1.54e9, 1536, 28, 151936),
    "qwen2.5-7b": Model(7.62e9, 3584, 28, 152064),
    "qwen2.5-32b": Model(32.8e9, 5120, 64, 152064),
    "qwen2.5-72b": Model(72.7e9, 8192, 80, 152064),
    "qwen3-4b": Model(4.02e9, 2560, 36, 151936),
    "qwen3-8b": Model(8.19e9, 4096, 36, 151936),
}
_SAME_SHAPE = {"meta", "instruct", "chat", "base", "hf", "v0.1", "v0.2", "v0.3"}


def named(name: str) -> Model:
    """Takes names as the Hugging Face Hub spells them too, such as meta-llama/Llama-3.1-8B-Instruct."""
    words = name.lower().rpartition("/")[2].split("-")
    wanted = "".join(word for word in words if word not in _SAME_SHAPE)
    for known, model in MODELS.items():
        if known.replace("-", "") == wanted:
            return model
    raise InvalidError(f"{name[:63]!r} is not a known model. Give its shape instead, or one of {', '.join(MODELS)}")


_Size = Annotated[int, msgspec.Meta(ge=1, le=10**7)]
_Count = Annotated[int, msgspec.Meta(ge=0, le=10**7)]


class _Config(msgspec.Struct):
    hidden_size: _Size
    num_hidden_layers: _Size
    num_attention_heads: _Size
    vocab_size: _Size
    intermediate_size: _Size | None = None
    num_key_value_heads: _Size | None = None
    head_dim: _Size | None = None
    tie_word_embeddings: bool = False  # If it is not stated, the larger count is the safe one.
    num_local_experts: _Count | None = None
    num_experts: _Count | None = None
    n_routed_experts: _Count | None = None
    num_experts_per_tok: _Count | None = None
    moe_intermediate_size: _Count | None = None


_GPT2_KEYS = {"n_embd": "hidden_size", "n_layer": "num_hidden_layers", "n_head": "num_attention_heads"}


def from_config(data: bytes, source: str) -> Model:
    """Counts the parameters of a decoder with grouped-query attention and a gated MLP or experts."""
    if len(data) > MAX_CONFIG_BYTES:
        raise InvalidError(f"{source}: larger than {MAX_CONFIG_BYTES // 2**20} MiB")
    try:
        # Not msgspec's parser: this one takes a BOM, UTF-16, and the Infinity that some configs hold.
        written = json.loads(data)
        if isinstance(written, dict):
            inner = written.get("text_config")
            written = written | (inner if isinstance(inner, dict) else {})
            written = {_GPT2_KEYS.get(key, key): value for key, value in written.items()}
        config = msgspec.convert(written, _Config)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise InvalidError(f"{source}: not a language model's config.json: {error}") from None
    hidden, layers, heads = config.hidden_size, config.num_hidden_layers, config.num_attention_heads
    attention = 2 * hidden * (config.head_dim or hidden // heads) * (heads + (config.num_key_value_heads or heads))
    experts = config.num_local_experts or config.num_experts or config.n_routed_experts or 1
    width = (experts > 1 and config.moe_intermediate_size) or config.intermediate_size
    mlp = 3 * hidden * width if width else 8 * hidden**2
    dense = layers * attention + (1 if config.tie_word_embeddings else 2) * config.vocab_size * hidden
    params = dense + layers * mlp * experts
    active = dense + layers * mlp * min(config.num_experts_per_tok or experts, experts)
    return Model(params, hidden, layers, config.vocab_size, active / params)
