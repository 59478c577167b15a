"""Finding what art-od and its plugins offer. Factories are named by strings, so every layer may ask."""
