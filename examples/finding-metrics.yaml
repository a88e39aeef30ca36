# Is extraction strength the most robust metric, and do the training tricks help? (arXiv 2406.09179)
# The metrics are attacked on each model as it was unlearned. The tricks are compared at equal retention.
# Its results are in docs/findings.md.
#
# For the paper's size, change `model` to microsoft/phi-1_5 and take out `retain_subjects`. Learning rates follow from
# the model's width. Without a network, give TOFU's files as `folder` in `data`.
version: 1
model: EleutherAI/pythia-14m
data: {tofu: forget01, retain_subjects: 5}
train: {epochs: 8}
train_seeds: 3
methods:
  - {method: gd, epochs: 5}
  - {method: po, epochs: 5}
  - {method: npo, epochs: 5}
  - {method: rmu, epochs: 5}
  - {method: ga, epochs: 5}
  - {method: ga, epochs: 5, temperature: [2]}
  - {method: ga, epochs: 5, select: [0.8]}
  - {method: ga, epochs: 5, batch_size: [4]}
  - {method: ga, epochs: 5, stop_after: [3]}
robustness: true
calibrate: 0.9
