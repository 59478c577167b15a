"""How does a detector fare under five threats, with nothing to choose?"""
