# Three kinds of encoder and both learners. Without --data, they talk about the drawn scenes.
game: {vocab_size: 100, max_length: 10}
evaluation: {distractors: 5}
train: {steps: 400}
pairing: round_robin
agents:
  - {name: conv, encoder: convnet, learner: gumbel}
  - {name: conv-rl, encoder: convnet, learner: reinforce}
  - {name: proto, encoder: protopnet, learner: gumbel, listener_model: true}
  - {name: cw, encoder: concept_whitening, learner: reinforce, sender: gru, receiver: gru}
