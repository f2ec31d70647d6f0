"""What a person reads: the terminal, the HTML page, and diagnoses."""
