"""`remnant.judge`: a judge's rulings on a file of replies."""
