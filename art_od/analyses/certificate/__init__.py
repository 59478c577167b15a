"""How much of a smoothed detector's output is certified."""
