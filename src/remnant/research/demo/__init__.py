"""`remnant.demo`: real audits of tiny models whose history is known."""
