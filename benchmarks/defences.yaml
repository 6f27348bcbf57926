# Each defence against Square, plain and adapted to it. The figures are in docs/defences.md.
#   querybench run --configfile benchmarks/defences.yaml

defences:
  own: {module: "benchmarks/scrambling.py:build"}

experiments:
  undefended: &plain
    dataset: cifar10
    targets: [resnet20]
    attacks: [square]
    threats: [{norm: linf, epsilon: 8/255}]
    images: 50
    budget: 2500
  plain:
    <<: *plain
    targets:
      - {model: resnet20, defence: aaa}
      - {model: resnet20, defence: round}
      - {model: resnet20, defence: top_k}
      - {model: resnet20, defence: own}
      - {model: resnet20, defence: bit_depth}
  against_aaa:
    {<<: *plain, targets: [{model: resnet20, defence: aaa}], attacks: [{name: square, adapt: aaa}], safety_net: false}
  against_sine:
    <<: *plain
    targets: [{model: resnet20, defence: aaa_sine}]
    attacks: [square, {name: square, adapt: aaa_sine}]
  against_noise:
    <<: *plain
    targets: [{model: resnet20, defence: rnd}]
    attacks: [square, {name: square, adapt: noise}]
  against_refusals:
    <<: *plain
    targets: [{model: resnet20, defence: blacklight}]
    attacks: [square, {name: square, adapt: refusals}]
