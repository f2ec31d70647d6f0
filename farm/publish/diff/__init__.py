"""`farm diff`: what changed between two runs, wheels or releases."""
