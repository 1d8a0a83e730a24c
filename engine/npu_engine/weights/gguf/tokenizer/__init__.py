"""Rebuilds a model's tokenizer from the vocabulary in its file."""
