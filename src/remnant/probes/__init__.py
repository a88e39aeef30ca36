"""Files in, probes out."""
