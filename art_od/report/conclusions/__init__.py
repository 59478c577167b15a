"""What the figures say, in a few plain sentences: one module for each kind of result."""
