"""What happened to each series, as a table of events, and a person's verdicts on them."""
