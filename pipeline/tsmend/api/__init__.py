"""What `import tsmend` offers, and what the commands `train` and `repair` run."""
