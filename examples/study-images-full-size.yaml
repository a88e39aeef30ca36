# NOT RUN. The full-size recipe of the multiple-seeds study (arXiv 2510.26714), with the settings of Foster et al.
# It is for GPUs: 22 trainings of 200 epochs. Add `--ray ADDRESS --gpus 1` for a cluster.
# For sub-class forgetting: labels: superclasses, forget [sea], 40 epochs, milestones [15, 30, 35].
version: 1
data: {images: cifar-100-python.tar.gz}
forget: {classes: [pine_tree]}
model: resnet18
train: {epochs: 200, lr: 0.1, batch_size: 64, weight_decay: 5e-4, milestones: [60, 120, 160]}
train_seeds: 11
unlearn_seeds: 1
first_unlearn_seeds: 11
methods: [finetune, random-labels, bad-teacher, unsir, ssd, lfssd]
cpus: 4
