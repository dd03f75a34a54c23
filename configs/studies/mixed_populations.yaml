# Does a population that sees in several ways speak a language that strangers follow better?
# Run it with --data PATH, where PATH holds CUB-200-2011 or any folder of photographs.
# Every agent has one partner that it never meets in each role, so all get the same number of updates.
base:
  data: {max_classes: 10}
  vision: {backbone: resnet18, image_size: 160}
  evaluation: {distractors: 5}
  train: {steps: 400}
  pairing:
    type: random
    held_out: [[a, d], [b, c], [c, f], [d, b], [e, a], [f, e]]
  agents: [{name: a}, {name: b}, {name: c}, {name: d}, {name: e}, {name: f}]
seeds: 5
conditions:
  - name: mixed
    agents.b.encoder: concept_whitening
    agents.e.encoder: concept_whitening
    agents.c.encoder: protopnet
    agents.f.encoder: protopnet
  - {name: convnet}
  - {name: concept_whitening, agents.*.encoder: concept_whitening}
  - {name: protopnet, agents.*.encoder: protopnet}
control: mixed
newcomers:
  - {name: convnet, steps: 120, threshold: 0.7}
  - {name: whitening, steps: 120, threshold: 0.7, agent: {encoder: concept_whitening}}
  - {name: protopnet, steps: 120, threshold: 0.7, agent: {encoder: protopnet}}
metrics:
  - trained_together_accuracy
  - never_met_accuracy
  - newcomer_convnet_accuracy
  - newcomer_whitening_accuracy
  - newcomer_protopnet_accuracy
