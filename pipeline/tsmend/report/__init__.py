"""The page of plots on a repair, and the plot of one series."""
