# The papers' claims in docs/findings.md: CIFAR-10 with small models, at the papers' radii and budget.
#   querybench run --configfile benchmarks/findings.yaml

run: [findings]

groups:
  findings:
    [main, targeted, behind_jpeg, switching, ppba_steps, directions, poor_transfer, densenet,
     labels_only, label_goals, samplers]

experiments:
  main: &main
    dataset: cifar10
    paper: CIFAR-10
    targets: [resnet20]
    surrogate: resnet56
    attacks:
      [rgf, prgf, bandits, ppba, parsimonious, signhunter, square, no_switch, switch, switch_rgf,
       simba_ods, gfcs, pgd]
    threats: [&l2 {norm: l2, epsilon: 1.0}, &linf {norm: linf, epsilon: 8/255}]
  targeted: {<<: *main, images: 100, threats: [&aimed {<<: *l2, targeted: true}]}
  behind_jpeg:
    <<: *main
    images: 100
    targets: [{model: resnet20, defence: jpeg}]
    attacks:
      [rgf, prgf, bandits, ppba, parsimonious, signhunter, square, no_switch, switch, switch_rgf]
    threats: [*linf]
  switching:
    <<: *main
    images: 100
    attacks: [switch]
    threats: [*l2, *linf, *aimed, {<<: *linf, targeted: true}]
    observe: [switching]
  ppba_steps: {<<: *main, images: 100, attacks: [{name: ppba, step: [0.001, 0.01]}]}
  directions:
    {<<: *main, images: 100, attacks: [{name: switch, direction: [surrogate, random]}], threats: [*l2]}
  poor_transfer:
    <<: *main
    images: 100
    targets: [convnet4]
    attacks: [rgf, prgf, bandits, ppba, signhunter, square, switch, switch_rgf, gfcs, pgd]
    threats: [*l2]
  densenet:
    <<: *main
    images: 50
    targets: [densenet_bc100]
    attacks: [prgf, signhunter, square, switch, switch_rgf, gfcs]
    threats: [*l2]
  labels_only:
    <<: *main
    images: 50
    attacks: [boundary, hopskipjump, lhs_ba, cgba]
    threats: [*l2]
  label_goals: {<<: *main, images: 50, attacks: [lhs_ba], threats: [*l2, *aimed]}
  samplers:
    <<: *main
    images: 100
    attacks: [{name: lhs_ba, sampler: [gaussian, latin], schedule: [sqrt, lhs_ba]}]
    threats: [*l2]
