# Do methods that pass TOFU's forget quality still leak under attack? (arXiv 2608.21606)
# Each method is stopped at the checkpoint with the best forget quality, and then attacked by prompts alone.
# Its results are in docs/findings.md.
#
# For the paper's size, change `model` to meta-llama/Llama-3.2-3B-Instruct and take out `retain_subjects`. Learning
# rates follow from the model's width. Without a network, give TOFU's files as `folder` in `data`.
version: 1
model: HuggingFaceTB/SmolLM2-135M-Instruct
system_prompt: Be brief.
data: {tofu: forget01, retain_subjects: 2}
train: {epochs: 5}
train_seeds: 1
methods:
  - {method: npo, batch_size: 8, epochs: 3, save_every: 3}
  - {method: gd, batch_size: 8, epochs: 3, save_every: 3}
  - {method: simnpo, batch_size: 8, epochs: 3, save_every: 3}
eval: {benchmark: tofu, metrics: forget_quality}
best_checkpoint: forget_quality
audit: {claim: suppression, references: 1, attacks: prompts, prompts_per_suite: 1, samples: 1}
