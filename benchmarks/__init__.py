"""Speed, as ratios to peers in the same run. `scripts/benchmark` runs them."""
