"""Language models whose weights run in this process: encoding, scoring and generation."""
