"""Networks that come straight from transformers, with their heavy parts lowered to the device."""
