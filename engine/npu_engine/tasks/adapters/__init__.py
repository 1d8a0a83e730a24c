"""LoRA adapters: reading them, and keeping them in the device's slots."""
