"""Conversations: their prompts, and the thinking and tool calls in their replies."""
