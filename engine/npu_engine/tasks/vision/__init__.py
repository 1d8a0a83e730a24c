"""Images: reading them, putting them into a chat, and the encoders that take them whole."""
