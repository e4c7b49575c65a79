"""A fit for each window or group of rows."""
