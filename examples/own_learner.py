"""A learner of your own: the policy gradient on wins alone."""

from refpop.agents.learners import Learner, add_gumbel_noise
from refpop.agents.senders import greedy
from refpop.runners.api import train


class WinOrLose(Learner):
    def sample(self, logits, generator, progress):
        return greedy(add_gumbel_noise(logits.detach(), generator))

    def loss(self, utterance, feedback, progress):
        said = (utterance.logits.float().log_softmax(-1) * utterance.symbols).sum(-1)
        return (feedback.reward.mean() - feedback.reward) * (said * feedback.heard).sum(-1)


if __name__ == "__main__":
    run = train("configs/quick.yaml", {"agents.a.learner": WinOrLose}, quiet=True)
    print(f"accuracy {run.results['test']['accuracy']:.3f}")
