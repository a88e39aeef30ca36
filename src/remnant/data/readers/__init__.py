"""Files of any format, and rows in memory, as records."""
