# Does speaking from concepts help? Plain, one-symbol and latent self-attention senders, with ten symbols.
# Run it with --data PATH, where PATH holds CUB-200-2011. Both sides have the same kind of encoder.
base:
  data: {max_classes: 10}
  vision: {backbone: resnet50}
  game: {vocab_size: 10, max_length: 10, variable_length: false}
  evaluation: {distractors: 5}
  train: {validate_every: 50}
  agents:
    - {name: sender, roles: sender}
    - {name: receiver, roles: receiver}
seeds: 5
conditions:
  - {name: convnet-plain}
  - &cw {name: concept_whitening-plain, agents.*.encoder: concept_whitening}
  - {<<: *cw, name: concept_whitening-one_symbol, agents.sender.sender: one_symbol, game.max_length: 1}
  - {<<: *cw, name: concept_whitening-lsa, agents.sender.sender: lsa}
  - &proto {name: protopnet-plain, agents.*.encoder: {type: protopnet, concepts: 10}}
  - {<<: *proto, name: protopnet-one_symbol, agents.sender.sender: one_symbol, game.max_length: 1}
  - {<<: *proto, name: protopnet-lsa, agents.sender.sender: lsa}
control: concept_whitening-plain
metrics: [test_accuracy, topsim, dissim, vocabulary_area]
