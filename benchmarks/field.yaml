# Every attack and defence on an ordinary and a robust CIFAR-10 model, for docs/findings.md.
#   querybench run --configfile benchmarks/field.yaml

run: [field]

groups:
  field: [field_robust, field_defended, field_ordinary]

experiments:
  field_ordinary: &field
    dataset: cifar10
    targets: [resnet20]
    surrogate: convnet4
    attacks: [auto, score_attacks, label_attacks, surrogate_attacks]
    threats: [{norm: l2, epsilon: 1.0}, &linf {norm: linf, epsilon: 8/255}]
    images: 40
    label_images: 20
    budget: 1000
    safety_net: false
  field_robust:
    {<<: *field, targets: [resnet4b_robust], surrogate: resnet3b2_robust, images: 60, label_images: 60}
  field_defended:
    <<: *field
    surrogate: null
    targets:
      - resnet4b_robust
      - {model: resnet4b_robust, defence: rnd}
      - {model: resnet4b_robust, defence: aaa}
      - {model: resnet4b_robust, defence: aaa_sine}
      - {model: resnet4b_robust, defence: blacklight}
      - {model: resnet4b_robust, defence: round}
      - {model: resnet4b_robust, defence: top_k}
      - {model: resnet4b_robust, defence: bit_depth}
      - {model: resnet4b_robust, defence: jpeg}
      - {model: resnet4b_robust, defence: feature_distillation}
    attacks: [square, auto]
    images: 30
    threats: [*linf]
