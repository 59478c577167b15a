"""Scores of detections and images, as pure functions."""
