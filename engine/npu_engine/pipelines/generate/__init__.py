"""Text generation with a decoder."""
