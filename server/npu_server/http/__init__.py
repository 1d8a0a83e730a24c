"""What every route needs: keys, limits, errors, logs, metrics and draining."""
