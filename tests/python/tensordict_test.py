"""Batches as reinforcement-learning libraries pass them."""

import pytest
from kit import DEVICE, batch, matches_eager


def test_a_tensordict_is_a_container():
    tensordict = pytest.importorskip("tensordict")

    def scenario(wrap):
        @wrap
        def step(data):
            data["next", "y"] = data["x"] * data["next", "x"] / data.numel()
            return data[:2]

        results = []
        for i in range(12):
            items = {"x": batch(i), "next": {"x": batch(i + 1)}}
            data = tensordict.TensorDict(items, [8] if i < 6 else [8, 6], DEVICE)
            results += [step(data)["next", "y"], data["next", "y"]]
        return results

    matches_eager(scenario, replays=6)
