seed: 0
device: auto
precision: auto
data:
  path: photos
  max_classes: null
  split: auto
  views: 2
  clusters: null
  decoder: auto
vision:
  backbone: small
  weights: null
  image_size: 32
  train: null
  sight: null
recipe: refpop
game:
  distractors: 3
  sampling: uniform
  vocab_size: 8
  max_length: 2
  variable_length: true
  length_cost: 0.0
  noise: 0.0
  continuous: false
train:
  steps: 120
  epochs: null
  batch_size: 32
  learning_rate: 0.01
  learning_rate_decay: true
  max_gradient_norm: 1.0
  weight_decay: 0.3
  feature_noise: 0.4
  rank_among: batch
  different_views: false
  log_every: 40
  validate_every: 40
evaluation:
  validation_games: 200
  test_games: 400
  practice_games: 10
pairing:
  type: round_robin
  held_out: []
generations:
  every: null
  at_once: 1
  among: []
  imitate: false
  imitation_steps: 100
metrics: []
callbacks: []
agents:
- name: proto
  count: 1
  roles:
  - sender
  - receiver
  encoder:
    type: protopnet
    published: false
    concepts: null
    epochs: 1.0
    learning_rate: 0.0001
    start: principal
  vision:
    backbone: null
    weights: null
    image_size: null
    train: null
    sight: null
  components: 8
  standardise: true
  sender:
    type: lsa
    published: false
    hidden: 12
    embedding: 4
  receiver:
    type: lstm
    published: false
    hidden: 12
    embedding: 4
  learner:
    type: gumbel
    temperature: 1.0
    final_temperature: null
  listener_model: false
  learning_rate: null
  update_probability: 1.0
  joins: 0
  leaves: null
  imitates: null
- name: cw
  count: 1
  roles:
  - sender
  - receiver
  encoder:
    type: concept_whitening
    published: false
    epochs: 1.0
    learning_rate: 0.0003
    concepts: null
  vision:
    backbone: null
    weights: null
    image_size: null
    train: null
    sight: null
  components: 8
  standardise: true
  sender:
    type: gru
    published: false
    hidden: 12
    embedding: 4
  receiver:
    type: lstm
    published: false
    hidden: 12
    embedding: 4
  learner:
    type: reinforce
    entropy_bonus: 0.7
  listener_model: true
  learning_rate: null
  update_probability: 1.0
  joins: 0
  leaves: null
  imitates: null
