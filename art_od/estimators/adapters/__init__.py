"""Making a `Detector` of what the user already has."""
