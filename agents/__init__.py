"""What an agent is made of: an encoder, a sender, a receiver and a learner."""
