"""Holds answers to a grammar, by masking the tokens that would break it."""
