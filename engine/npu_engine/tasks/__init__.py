"""What a request means: each task turns requests into program inputs, and outputs into results."""
