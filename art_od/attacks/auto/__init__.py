"""Our own attacks, which are versioned and have nothing to tune."""
