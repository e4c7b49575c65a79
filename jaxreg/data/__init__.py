"""Input checks, and the reductions that read the rows once."""
