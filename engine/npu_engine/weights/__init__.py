"""What is stored: checkpoints, adapters, quantized formats, the compile cache and artifacts."""
