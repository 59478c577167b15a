"""Universal and generated perturbations."""
