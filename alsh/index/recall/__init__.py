"""From a named recall to a search plan: validation queries, recall curves and the policy."""
