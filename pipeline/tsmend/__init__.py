"""Repair of faulty sensor readings."""
