"""`remnant.draft`: questions and answers from documents."""
