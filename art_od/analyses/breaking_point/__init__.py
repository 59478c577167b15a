"""How small a change breaks a detector?"""
