"""Measurements that take too long for a test. Each is run from the root of a clone."""
