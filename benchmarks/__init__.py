"""`make bench`: speed and memory as ratios from one run, and how well the validator finds errors."""
