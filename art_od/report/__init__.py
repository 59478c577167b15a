"""Presenting results: tables, plots and the HTML page."""
