# Scout beside the other attacks. Its defaults were tuned on images from place 1,200 of the order.
#   querybench run --configfile benchmarks/scout.yaml --config run=scores
#   python benchmarks/scout.py

run: [scores]

groups:
  scores: [r20, dense10, dense100, conv4, robust, digits_scores, untrained]
  labels: [r20_labels, conv4_labels, robust_labels, digits_labels]
  slow_labels: [dense10_labels, dense100_labels]

# convnet4 and resnet20_cifar100 are trained, unless you name their files under `checkpoints`.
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
  # Where the surrogate transfers well, only the attacks that use it, and Square, are in the race.
  r20: &scores
    dataset: cifar10
    targets: [resnet20]
    surrogate: resnet56
    attacks: [scout, &gfcs {name: gfcs, step: [0.05, 0.1, 0.2, 0.5, 1.0]}, switch, switch_rgf, square]
    threats: [&l2 {norm: l2, epsilon: 1.0}, {norm: linf, epsilon: 8/255}]
    images: 200
    budget: 1000
  dense10: {<<: *scores, targets: [densenet_bc100], surrogate: resnet20}
  dense100:
    {<<: *scores, dataset: cifar100, targets: [densenet_bc100_cifar100], surrogate: resnet20_cifar100}
  conv4: &conv4
    <<: *scores
    targets: [convnet4]
    surrogate: resnet20
    attacks: &all
      [scout, *gfcs, switch, switch_rgf, square, signhunter, parsimonious, bandits, ppba, pgd]
  robust: {<<: *conv4, targets: [resnet4b_robust]}
  digits_scores:
    <<: *scores
    dataset: digits
    targets: [digits_target]
    surrogate: digits_surrogate
    attacks: *all
    threats: [&digits_l2 {norm: l2, epsilon: 2.0}, {norm: linf, epsilon: 0.15}]
  untrained: {<<: *scores, surrogate: untrained, attacks: [scout, square]}
  targeted:
    <<: *conv4
    attacks: [scout, *gfcs, switch, switch_rgf, square]
    threats: [{<<: *l2, targeted: true}]

  r20_labels: &labels
    <<: *scores
    attacks: [scout_label, hopskipjump, lhs_ba, cgba]
    threats: [*l2]
    label_images: 50
  conv4_labels: {<<: *labels, targets: [convnet4], surrogate: resnet20}
  robust_labels: {<<: *labels, targets: [resnet4b_robust], surrogate: resnet20}
  dense10_labels: {<<: *labels, targets: [densenet_bc100], surrogate: resnet20}
  dense100_labels:
    {<<: *labels, dataset: cifar100, targets: [densenet_bc100_cifar100], surrogate: resnet20_cifar100}
  digits_labels:
    <<: *labels
    dataset: digits
    targets: [digits_target]
    surrogate: digits_surrogate
    threats: [*digits_l2]

  ablation:
    <<: *conv4
    threats: [*l2]
    attacks:
      - scout
      - {name: scout, trust: [0]}
      - {name: scout, jitter: [0]}
      - {name: scout, opening: [0]}
      - {name: scout, sources: [surrogate, image]}
  on_imagenet: &imagenet
    dataset: imagenet
    targets: [resnet50_imagenet]
    surrogate: resnet18_imagenet
    attacks: [scout, gfcs, switch, square]
    threats: [{norm: l2, epsilon: 5.0}]
    images: 20
    budget: 1000
  imagenet_labels:
    <<: *imagenet
    attacks: [scout_label, hopskipjump, cgba]
    label_images: 10
    budget: 300
