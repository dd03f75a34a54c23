"""Two PPO agents take turns to train, and invent a language from nothing."""

from sb3_scripted import accuracy, learner

from refpop.envs.sb3 import SoloVecEnv, policy_partner


def take_turns(seed=0):
    """Yields the two models after each turn, for ever."""
    sender = learner("sender", seed)
    # The untrained sender's greedy messages already depend on the image, which gives the receiver a start.
    receiver = learner("receiver", seed, partner=policy_partner(sender))
    sender.set_env(SoloVecEnv("sender", num_envs=512, partner=policy_partner(receiver)))
    sender.env.seed(seed + 1)
    while True:
        for model in (receiver, sender):
            model.learn(10_000, reset_num_timesteps=False)
        yield sender, receiver


if __name__ == "__main__":
    for turn, (sender, receiver) in zip(range(1, 9), take_turns(), strict=False):
        together = accuracy(receiver, "receiver", partner=policy_partner(sender), split="test")
        print(f"turn {turn}: accuracy {together:.2f}")
