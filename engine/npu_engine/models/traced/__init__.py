"""Decoders that no family describes: transformers' own modules, traced onto the op set."""
