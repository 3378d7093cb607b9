"""What is sent to the device for tensors on the host. The meta device stands in for it here."""

from contextlib import contextmanager

import pytest
import tape
import torch
from kit import refusal

import stepgraph


class Uploads(tape.TapeDevice):
    """Its graph does nothing, and it notes what is uploaded."""

    device = torch.device("meta")
    sent, constants = [], []

    @contextmanager
    def capturing(self, generators, is_audit):
        graph = tape.Tape()
        graph.constant = lambda host: self.constants.append(host.clone()) or host.to("meta")
        yield graph

    def upload(self, to, host):
        self.sent.append(host.clone())


@pytest.fixture(autouse=True)
def uploads(monkeypatch, device):
    monkeypatch.setattr("stepgraph._runtime.cuda_device.open_device", Uploads)
    Uploads.sent.clear()
    Uploads.constants.clear()


def numbers(i):
    return torch.arange(4.0) + i


def test_work_on_a_host_argument_is_done_again_before_each_upload():
    @stepgraph.Step
    def step(x):
        padded = torch.ones(5)
        padded[1:] += x[:4] * 2
        x.neg_()
        return padded.to("meta"), x.sum()

    for i in range(8):
        Uploads.sent.clear()
        _, total = step(x := numbers(i))
        assert torch.equal(x, -numbers(i)) and total == x.sum()
    assert step.report().replays == 5
    assert [sent.tolist() for sent in Uploads.sent] == [[1, 15, 17, 19, 21]]


def test_a_host_constant_is_uploaded_once_and_guarded():
    table = torch.tensor([1.0, 2.0])
    step = stepgraph.Step(lambda: table.to("meta"))
    for i in range(10):
        table.numpy()[0] = 1 if i < 5 else 7
        step()
    assert [constant.tolist() for constant in Uploads.constants] == [[1, 2], [7, 2]]
    assert not Uploads.sent


COUNT = torch.zeros(())


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (lambda x: x.to("meta")[: int(x[0])], "reads an argument's values"),
        (lambda x: x.to("meta") * x.flip(0).tolist()[0], "reads an argument's values"),
        (lambda x: x.to("meta") * float(x.numpy()[0]), "reads an argument's values"),
        (lambda x: x[x > 2].sum().to("meta"), "the shape of the result"),
        (lambda x: torch.rand(4).to("meta"), "random state on the CPU"),
        (lambda x: COUNT.add_(1).to("meta"), "changes a tensor on the host"),
    ],
)
def test_host_work_that_cannot_be_repeated_is_refused(body, words):
    step = stepgraph.Step(body, max_variants=2)
    assert words in str(refusal(step, lambda i: (torch.arange(4.0) * i,)))


def test_a_tensor_that_a_host_part_was_given_cannot_be_uploaded():
    @stepgraph.eager
    def augment(x):
        x.add_(1)

    step = stepgraph.Step(lambda x: (augment(x), x.to("meta")))
    assert "a host part was given" in str(refusal(step, lambda i: (numbers(i),)))
