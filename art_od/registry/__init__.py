"""Finding attacks, detectors, defences and data sets by name."""
