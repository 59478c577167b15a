"""Which defence or hardening helps?"""
