"""Arrays or text in, numbers out."""
