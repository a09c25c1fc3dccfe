"""The slot grid, the ring buffers, and the windows read from them."""
