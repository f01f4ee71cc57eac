"""Search structures over codes."""
