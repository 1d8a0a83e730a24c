"""Encoders that answer in one pass: embeddings, scores and labels."""
