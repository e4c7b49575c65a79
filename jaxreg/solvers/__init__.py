"""One algorithm a file, on centred columns of unit standard deviation."""
