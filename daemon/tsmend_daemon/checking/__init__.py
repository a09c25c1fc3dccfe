"""`tsmend check`: everything that `serve` would find wrong, found without writing anything."""
