"""From the rows that a trainer logged to one curve per run, by rules that hold for every writer."""
