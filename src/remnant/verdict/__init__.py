"""Evidence in, verdict out. docs/verdict.md explains the rule.

Start at `decide.py`. It has `analysis.py` run every test against a control: decoys (`decoys.py`), guessing
(`recitation.py`), or references and holdout subjects (`prose/`). Each test reports effects, `rule.py` says which of
them refute, and `subjects.py` turns those into each person's status.
"""
