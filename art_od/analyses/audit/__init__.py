"""How does a detector fare under six threats, with nothing to choose?"""
