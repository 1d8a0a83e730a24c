"""Decides what runs next, and who holds which KV blocks. It touches no tensor."""
