"""Cohere's API. Its /v2/rerank is with the other paths of that route."""
