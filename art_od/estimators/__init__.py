"""Detectors as ART estimators, and the back ends behind them."""
