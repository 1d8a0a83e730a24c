"""What generation, Whisper and forecasts share: one worker, steered by a policy a sequence."""
