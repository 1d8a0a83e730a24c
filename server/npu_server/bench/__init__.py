"""`npuserve bench`: a load generator for any OpenAI-compatible completions route."""
