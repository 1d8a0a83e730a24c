"""Speech recognition: from a file to windows of sound, and from those to timed text."""
