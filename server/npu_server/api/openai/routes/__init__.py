"""One file for each group of routes. A plain `def` route runs off the event loop."""
