# Fresh classifiers for benchmarks/classifier_audits.py: other seeds, another class and another size than the studies'.
version: 1
data:
  images: ../../shared/data/images/cifar100
  labels: superclasses
  per_class: 120
  size: 16
forget: {classes: [rocket]}
model: resnet18
train: {width: 8, epochs: 10, lr: 0.05, milestones: [7, 9]}
train_seeds: [21, 22, 23, 24, 25, 26, 27, 28]
unlearn_seeds: 1
methods:
  - {method: finetune, epochs: 1}
  - ssd
