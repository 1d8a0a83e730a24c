"""What a model needs of a device, worked out from its config alone."""
