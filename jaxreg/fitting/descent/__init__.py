"""The parts of `train`: its options, its start, loaders and validation rows, and its verdict."""
