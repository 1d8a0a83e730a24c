"""What a model needs of a device, and how fast it would run there, from its config alone."""
