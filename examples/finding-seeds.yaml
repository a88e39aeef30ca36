# Does the training seed matter more than the unlearning seed? (arXiv 2510.26714)
# Its results are in docs/findings.md.
#
# The paper is about image classifiers, for which see study-images-full-size.yaml. For a larger language model, change
# `model` and take out `retain_subjects`. Without a network, give TOFU's files as `folder` in `data`.
version: 1
model: EleutherAI/pythia-14m
data: {tofu: forget01, retain_subjects: 5}
train: {epochs: 8}
train_seeds: 5
unlearn_seeds: 3
methods:
  - {method: gd, epochs: 2, batch_size: 8, lr: 1e-4}
  - {method: npo, epochs: 2, batch_size: 8, lr: 1e-4}
