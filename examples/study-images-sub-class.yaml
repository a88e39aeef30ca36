# Forgetting one class of a superclass: 11 training seeds, against one training seed with 11 unlearning seeds.
# Scaled down for a CPU. Point `images` at CIFAR-100: its archive, or train and test class folders or zips.
version: 1
data:
  images: ../../shared/data/images/cifar100
  labels: superclasses
  per_class: 120
forget: {classes: [sea]}
model: resnet18
train: {width: 8, epochs: 10, lr: 0.05, milestones: [7, 9]}
train_seeds: 11
unlearn_seeds: 1
first_unlearn_seeds: 11
methods:
  - {method: finetune, epochs: 1}
  - {method: random-labels, lr: 1e-3, epochs: 1}
  - {method: bad-teacher, lr: 3e-3, batch_size: 64}
  - {method: unsir, lr: 1e-3, per_class: 100}
  - ssd
  - lfssd
