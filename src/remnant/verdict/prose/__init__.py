"""References and holdout subjects as the control, for facts that have no decoys."""
