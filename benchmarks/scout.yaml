# Models for scout.py. It trains none, so give the files of these, of convnet4 and of the two
# digits models under `checkpoints` in your own config. This trains them, in results/models/:
#   querybench run --configfile benchmarks/scout.yaml --until train

models:
  resnet20_cifar100:
    module: querybench.models.architectures.resnets:resnet
    args: {depth: 20, classes: 100, padded: true}
    train: {dataset: cifar100, epochs: 16, augment: [crop, flip]}
    mean: [0.485, 0.456, 0.406]
    std: [0.229, 0.224, 0.225]
  untrained:
    module: querybench.models.architectures.resnets:resnet
    args: {depth: 20}

experiments:
  digits: {}
  cifar10_models: &trained
    dataset: cifar10
    targets: [convnet4]
    attacks: [scout]
    threats: [{norm: l2, epsilon: 1.0}]
  cifar100_models: {<<: *trained, dataset: cifar100, targets: [resnet20_cifar100]}
