"""Tokenizers, chat templates, reply parsers and grammars. It knows no device."""
