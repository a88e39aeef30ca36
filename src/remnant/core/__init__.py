"""What every stage shares: records, stored results, settings, errors and the store."""
