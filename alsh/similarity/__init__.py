"""Search under any expensive similarity, with few calls of it."""
