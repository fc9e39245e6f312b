"""A table's cells, and their encoding as observations."""
