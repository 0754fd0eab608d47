import math
import re
import runpy
from types import SimpleNamespace

import numpy as np
import pytest

from tests.conftest import ROOT
from tfext import Config


def example(name):
    return SimpleNamespace(**runpy.run_path(str(ROOT / "examples" / f"{name}.py")))


def trainable_parameters(model):
    return sum(math.prod(weight.shape) for weight in model.trainable_weights)


def test_resnet_50_takes_a_training_step(capsys):
    example("resnet").main([])
    printed = capsys.readouterr().out
    assert "25,557,032 trainable parameters" in printed
    before, after = map(float, re.findall(r"(\d+\.\d+) (?:before|after)", printed))
    assert after < before


def test_overrides_make_resnet_18_and_its_record_rebuilds_it():
    resnet = example("resnet")
    c = Config(resnet.DEFAULTS, overrides=["bottleneck=False", "scale*/num_blocks=2"])
    assert trainable_parameters(resnet.resnet(c)) == 11_689_512
    replay = Config(overrides=c.record().to_json())
    assert trainable_parameters(resnet.resnet(replay)) == 11_689_512
    assert replay.unused_overrides() == []
    replay.override("*/shortcut/use_bias=True")
    assert trainable_parameters(resnet.resnet(replay)) == 11_689_512 + 128 + 256 + 512


def test_resnet_reports_a_misspelled_override():
    with pytest.raises(SystemExit, match="scale3/blok2/stride"):
        example("resnet").main(["scale*/num_blocks=0", "scale3/blok2/stride=1"])


def test_each_tower_has_its_own_sizes_and_combiners():
    towers = example("towers")
    c = Config(towers.DEFAULTS, overrides=["user/history/dimension=32", "item/combiner=sum"])
    model = towers.two_towers(c)
    features = {key: np.array([[1]]) for key in towers.NUM_IDS}
    repeated = {key: np.array([[1, 1, 1, 1]]) for key in towers.NUM_IDS}
    # Four copies of an id give twice its vector under sqrtn, and four times under sum.
    for name, width, factor in [("user_features", 32 + 16, 2), ("item_features", 8 + 8, 4)]:
        layer = model.get_layer(name)
        assert layer(features).shape == (1, width)
        np.testing.assert_allclose(layer(repeated), factor * layer(features), rtol=1e-5)


def test_the_towers_learn(capsys):
    example("towers").main([])
    assert float(capsys.readouterr().out.split("Training accuracy:")[1]) > 0.95
