"""What does a run folder say as a whole? This joins the other analyses into one `results.json` and one page."""
