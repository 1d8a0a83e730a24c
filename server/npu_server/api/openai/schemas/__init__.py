"""Request bodies, as pydantic models, and replies, as typed dicts."""
