"""Decodes audio and images, finds speech, and makes spectrograms. It knows no device."""
