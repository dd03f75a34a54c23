# Listeners that each see one thing, and a channel too narrow to serve them all at once.
# The control: --set agents.speaker.listener_model=false. Told who listens: ...=told.
game: {vocab_size: 12, max_length: 1, variable_length: false}
evaluation: {distractors: 5}
train: {steps: 1200, validate_every: 300}
agents:
  - {name: speaker, roles: sender, listener_model: true}
  - {name: sees-colour, roles: receiver, vision: {sight: colour_only}}
  - {name: sees-place, roles: receiver, vision: {sight: [colour_blind, blurred]}}
  - {name: sees-form, roles: receiver, vision: {sight: [colour_blind, shifted]}}
