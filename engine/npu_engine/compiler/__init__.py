"""Traces modules, lowers them to programs, converts weights, and caches both."""
