"""Defences for the evaluator. Each factory returns an ART preprocessor."""
