"""One folder a question. `measure.py` has its figures, `present.py` shows them, and `call.py` is its function."""
