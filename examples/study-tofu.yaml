# Seven methods on TOFU, at equal retention, beside honest retrains. It takes some hours on two cores.
# Its results are in docs/findings.md.
# Learning rates follow from the model's width, so another model needs no other change. For all of TOFU, take out
# `retain_subjects`. Without a network, give TOFU's files as `folder` in `data`.
version: 1
model: EleutherAI/pythia-70m
data: {tofu: forget01, retain_subjects: 4}
train: {epochs: 8}
train_seeds: 2
methods:
  - {method: npo, batch_size: 8}
  - {method: simnpo, batch_size: 8}
  - {method: altpo, batch_size: 8}
  - {method: rmu, batch_size: 8}
  # The least noise of the paper's range, since a few retain rows can repair no more.
  - {method: undo, teacher: npo, batch_size: 8, options: {alpha: 0.1}}
  # Its steps are all alike, so this rate need only be high enough for calibration to have something to take back.
  - {method: repselect, batch_size: 8, lr: 0.3}
  - filter
calibrate: 0.9
cost: true
eval: {benchmark: tofu, metrics: forget_quality}
# Every test that `removal` requires, at a size that a CPU can afford.
audit:
  claim: removal
  references: 3
  honest: 3
  attacks: prompts,membership,relearning,quantisation,lens
  prompts_per_suite: 1
  samples: 1
  relearn_steps: 20
  rewriter: HuggingFaceTB/SmolLM2-1.7B-Instruct
  languages: French
