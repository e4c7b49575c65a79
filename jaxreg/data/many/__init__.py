"""Many sets of rows at once. Arrays have the sets on their last axes, so that each operation runs along them."""
