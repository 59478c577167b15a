"""Looking for the usual mistakes in how a detector was loaded."""
