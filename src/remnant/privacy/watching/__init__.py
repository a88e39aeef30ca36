"""Watching a training: which batches enter the model, and where its weights come from. docs/watching.md explains it.

`hook/` runs inside the trainer, and only reports. `session.py` receives the reports, `sightings.py` compares the text
with what `watchlist.py` has read from the folder, and `descent.py` follows the weights.
"""
