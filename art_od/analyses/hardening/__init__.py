"""Hardening a detector into a file, and measuring what that changed."""
