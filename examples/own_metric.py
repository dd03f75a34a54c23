"""A metric of your own. It is logged during the run and saved in the results."""

from refpop.runners.api import train


def opening_words(corpus):
    return len(set(corpus.messages[:, 0]))


if __name__ == "__main__":
    run = train("configs/quick.yaml", {"metrics": [opening_words]}, quiet=True)
    words = run.results["language"]["senders"]["a"]["opening_words"]["value"]
    print(f"{words:.0f} opening words, accuracy {run.results['test']['accuracy']:.3f}")
