"""The device's thread, and the jobs that take turns on it. It knows no pipeline."""
