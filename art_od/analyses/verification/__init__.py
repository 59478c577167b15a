"""Does a detector meet its requirements?"""
