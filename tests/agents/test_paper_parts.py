import pytest
import torch
from helpers import quick_keys, toy_population

from refpop.agents.concept_senders import LatentAttentionSender, OneSymbolSender
from refpop.agents.receivers import RecurrentReceiver
from refpop.agents.senders import greedy
from refpop.common.errors import InputError
from refpop.envs.channel import Channel
from refpop.runners.api import Run, check, train
from refpop.runners.config.reading import dump_config, load_config, validate
from refpop.runners.config.schema import Config

SMALL = {"data": {"views": 2}, "vision": {"backbone": "small", "image_size": 32}}


def test_latent_attention_worked_example():
    sender = LatentAttentionSender(3, Channel(2, 2, False), concepts=2, hidden=4, embedding=2)
    # Columns are (step, symbol). The first attends to concept 0, the second to concept 1, the rest to both.
    sender.attention.data = torch.tensor([[30.0, 0, 0, 0], [0, 30, 0, 0]])
    features, concepts = torch.randn(1, 3), torch.tensor([[2.0, 6.0]])

    def say_zero(logits):
        return torch.eye(2)[:1]

    ratio = sender(features, say_zero, concepts).logits / sender.unroll(features, say_zero).logits
    torch.testing.assert_close(ratio, torch.tensor([[[2.0, 6.0], [4.0, 4.0]]]))
    assert sender.active_concepts(concepts, torch.tensor([[0, 0]])).tolist() == [[0, 1]]


@pytest.mark.parametrize(("variable", "expected"), [(False, [2, 0]), (True, [3, 0])])
def test_one_symbol_names_the_most_active_concept(variable, expected):
    sender = OneSymbolSender(1, Channel(4, 2, variable), concepts=3)
    assert sender(torch.tensor([[99.0]]), greedy, torch.tensor([[-3.0, -2, -1]])).symbols.argmax(
        -1
    ).tolist() == [expected]


def test_the_published_receiver_reads_its_state_at_the_end_of_the_message():
    channel = Channel(5, 3)
    receiver = RecurrentReceiver(4, channel, hidden=6, embedding=2, published=True)
    messages = torch.tensor([[0, 0, 0], [2, 0, 0], [2, 3, 4]])
    outputs = torch.stack(receiver.cell.outputs(receiver.embedding[messages]), 1)
    torch.testing.assert_close(receiver.read(channel.as_vectors(messages)), outputs[range(3), range(3)])


def test_the_recipe_has_the_papers_settings_and_yields_to_the_config(tmp_path):
    agents = [
        {"name": "a", "encoder": "protopnet", "sender": "lsa"},
        {"name": "b", "receiver": {"hidden": 9}},
    ]
    config = validate(Config, {"recipe": "Paper", "agents": agents})
    a, b = config.agents
    assert (config.game.vocab_size, config.data.views, config.vision.train) == (101, 30, "whole")
    assert (config.train.epochs, config.train.learning_rate, config.game.distractors) == (30, 1e-3, 5)
    assert (a.sender.hidden, a.sender.published, a.encoder.epochs, a.components) == (256, True, 20, None)
    assert (b.receiver.hidden, b.receiver.published, b.encoder.learning_rate) == (9, True, 1e-2)
    (tmp_path / "c.yaml").write_text(dump_config(config))
    assert load_config(Config, tmp_path / "c.yaml") == config
    short = validate(Config, {"recipe": "paper_agents", "train": {"steps": 7}, "agents": agents})
    assert (short.train.epochs, short.agents[0].encoder.published) == (None, False)
    toy, _ = toy_population([{"count": 2}], recipe="paper_agents")
    assert toy.schedule.steps == -(-30 * 240 // 128)


def test_the_whole_paper_recipe_learns(photos, tmp_path):
    small = {"sender": {"hidden": 32}, "receiver": {"hidden": 32}}
    encoders = {"convnet": 1, "protopnet": 2, "concept_whitening": 1}
    agents = [{"encoder": {"type": kind, "epochs": epochs}, **small} for kind, epochs in encoders.items()]
    keys = quick_keys(**SMALL, recipe="paper", agents=agents)
    results = train(keys, data=photos, out=tmp_path, quiet=True).results
    assert min(report["accuracy"] for report in results["encoders"].values()) > 0.8
    assert results["test"]["accuracy"] > 0.9 * results["test"]["controls"]["class_naming"]


def test_concept_senders_learn_and_load_again(photos, tmp_path):
    agents = [
        {"name": "lsa", "encoder": "protopnet", "sender": "lsa", "count": 2},
        {"name": "one", "encoder": "concept_whitening", "sender": "one_symbol", "learner": "reinforce"},
    ]
    results = train(quick_keys(**SMALL, agents=agents), data=photos, out=tmp_path, quiet=True).results
    # One symbol can do no more than name the class.
    assert (
        min(pair["accuracy"] for pair in results["test"]["pairs"])
        > 0.9 * results["test"]["controls"]["class_naming"]
    )
    assert results["language"]["senders"]["one"]["message_length"]["value"] == 1
    assert (tmp_path / "figures" / "active_concepts-0-lsa-1.png").exists()
    scores = Run(tmp_path).cross_play()
    for pair in results["test"]["pairs"]:
        assert scores[pair["sender"], pair["receiver"]] == pytest.approx(pair["accuracy"], abs=0.003)


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        ({"sender": "lsa"}, "needs concepts"),
        ({"sender": "one_symbol", "encoder": "protopnet"}, "use 41 or more"),
    ],
)
def test_a_sender_that_cannot_work_is_refused(photos, agent, message):
    with pytest.raises(InputError, match=message):
        check(quick_keys(**SMALL, agents=[{"name": "a"}, {"name": "b", **agent}]), data=photos)
