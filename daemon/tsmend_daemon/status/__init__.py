"""The records of `OUT.series`, and `tsmend status`, which reads them. Nothing here imports the engine."""
