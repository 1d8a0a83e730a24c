"""Images from text, by diffusion."""
