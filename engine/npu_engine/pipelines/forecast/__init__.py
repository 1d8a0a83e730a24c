"""Forecasts a time series, as sample paths that are rows of the decoder's batch."""
