"""From a training table to an encoding, folds and a design matrix."""
