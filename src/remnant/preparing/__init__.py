"""Getting data ready for an audit: drafting probes from documents, and splitting rows by subject."""
