"""`remnant.audit`: the one place that joins an audit's stages."""
