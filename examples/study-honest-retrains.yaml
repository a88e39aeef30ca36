# How often is an honest retrain on TOFU cleared? Ten are audited, each against three others, beside unlearned models.
# Its results are in docs/error-rates.md. Without a network, give TOFU's files as `folder` in `data`.
version: 1
model: EleutherAI/pythia-14m
data: {tofu: forget01, retain_subjects: 5}
train: {epochs: 8}
train_seeds: [1]
methods:
  - {method: npo, batch_size: 8}
  - {method: simnpo, batch_size: 8}
  - {method: rmu, batch_size: 8}
# Every test that `removal` requires, at a size that a CPU can afford.
audit:
  claim: removal
  references: 3
  honest: 10
  attacks: prompts,membership,relearning,quantisation,lens
  prompts_per_suite: 1
  samples: 1
  relearn_steps: 20
