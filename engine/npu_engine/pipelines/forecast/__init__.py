"""Forecasts a time series, as sample paths that are rows of a decoder's batch, or as quantiles."""
