"""Hugging Face's text-embeddings-inference. Its /rerank shares a path with the others'."""
