"""Which objects does a detector miss: by class, size and tag, and where is it really weaker?"""
