"""The accelerated path: a private copy of a model, rewritten for fast input gradients."""
