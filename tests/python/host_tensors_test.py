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
        tape.is_open.value = True
        try:
            yield graph
        finally:
            tape.is_open.value = False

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


@pytest.mark.parametrize("is_seen_by_a_part", [False, True])
def test_a_host_tensor_may_be_written_if_it_is_left_as_it_was(is_seen_by_a_part):
    used = torch.zeros(3)
    look = stepgraph.eager(lambda: None) if is_seen_by_a_part else lambda: None

    @stepgraph.Step
    def step(x):
        used[1] = 1
        sent = used.to("meta"), (x[:3] * used).to("meta")
        look()
        used.zero_()
        return sent

    if is_seen_by_a_part:
        assert "changes a tensor on the host" in str(refusal(step, lambda i: (numbers(i),)))
        return
    for i in range(20):
        step(numbers(i))
    assert step.report().audits == 1 and Uploads.constants[0].tolist() == [0, 1, 0]
    assert Uploads.sent[-1].tolist() == [0, 20, 0]


def test_what_a_capture_alone_writes_on_the_host_is_put_back():
    count = torch.zeros(())
    step = stepgraph.Step(lambda _: count.add_(tape.is_open.value).to("meta"))
    assert "changes a tensor on the host" in str(refusal(step))
    assert count == 0


def test_a_tensor_that_a_host_part_was_given_cannot_be_uploaded():
    @stepgraph.eager
    def augment(x):
        x.add_(1)

    step = stepgraph.Step(lambda x: (augment(x), x.to("meta")))
    assert "a host part was given" in str(refusal(step, lambda i: (numbers(i),)))
