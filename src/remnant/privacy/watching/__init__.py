"""Watching a training: which batches enter the model, and where its weights come from. docs/verdict.md explains it.

`hook/` runs inside the trainer, and only reports. `session.py` receives the reports and follows the weights.
`sightings.py` compares the text with what `watchlist.py` has read from the folder.
"""
