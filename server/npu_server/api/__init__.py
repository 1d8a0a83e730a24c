"""The routes, a folder for each dialect, over one bridge to the engine."""
