"""What a request means. Each pipeline turns requests into jobs, and outputs into results."""
