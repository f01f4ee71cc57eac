"""Files that other tools write: benchmark sets and vectors."""
