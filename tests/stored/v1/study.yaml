version: 1
data: {people: 4}
forget: {subjects: 1}
train: {epochs: 2}
train_seeds: 1
methods:
  - {method: ga, epochs: [1]}
workers: 1
