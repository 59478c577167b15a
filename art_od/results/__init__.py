"""What a run folder holds: rows, their notices, and the store."""
