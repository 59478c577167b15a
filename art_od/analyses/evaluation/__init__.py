"""What does an attack take from a detector?"""
