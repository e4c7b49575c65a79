"""Files and data frames, read as blocks of named cells."""
