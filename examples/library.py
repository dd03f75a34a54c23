"""refpop as a library: two agents learn to talk about digits, with no config and no folder."""

from sklearn.datasets import load_digits

from refpop.populations import Agent, Channel, Discrimination, Items, Schedule, Trainer

pixels, digits = load_digits(return_X_y=True)
items, channel = Items.split(len(pixels), labels=digits), Channel(vocab_size=10, max_length=4)
whole = Agent.build("whole", pixels, channel)
top = Agent.build("top", pixels[:, :40], channel)  # it sees only the top five rows

trainer = Trainer([whole, top], Discrimination(items), Schedule(steps=200))
trainer.fit()

unseen = items.splits["test"][::72]
for digit, message in zip(digits[unseen], whole.describe(unseen), strict=True):
    print(digit, channel.spell(message))
print(f"accuracy {trainer.evaluate()['whole', 'top']:.3f}")
