"""The `llm` sizer: how many GPUs a fine-tuning job needs. See docs/llm-sizer.md."""
