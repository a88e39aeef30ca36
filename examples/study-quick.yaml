# A whole study on tiny models and fictional people. It needs no network, and about a minute on two cores.
version: 1
data: {people: 20}
forget: {subjects: 5, holdout: 3}
train_seeds: 2
unlearn_seeds: 2
methods:
  - {method: gd, lr: [5e-4, 2e-3]}
  - npo
calibrate: 0.9
# Without attacks an audit can refute, but never support.
audit: {references: 2, attacks: none}
