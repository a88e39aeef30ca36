"""Files of rows, in any supported format, as plain records."""
