"""The survey's white-box attacks on the whole image."""
