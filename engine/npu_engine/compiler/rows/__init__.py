"""Compiles a module that was not written for the device, by following one token through it."""
