"""`Collection`: SQLite is the record of the items, and an `Index` is derived from it."""
