"""What a cell means: a number, a date, a level of a category, or nothing."""
