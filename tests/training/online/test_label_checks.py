"""Labels that `train` would refuse do not cost a stream its model, and honest ones are learned."""

from pathlib import Path

import numpy as np
import pytest
from helpers import SAMPLES, ffm_here, write

import ffmcli

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")
CLICKS = (SAMPLES / "tr.ffm").read_text().splitlines()
RATINGS = (SAMPLES / "ratings-tr.ffm").read_text().splitlines()


def labelled(labels, lines=CLICKS):
    return [
        f"{label} {lines[at % len(lines)].partition(' ')[2]}" for at, label in enumerate(labels)
    ]


def learn(lines, *flags):
    ffm_here("learn", write("stream", "\n".join(lines)), "model", "--init", "model", *flags)


@pytest.mark.parametrize("flags", [[], ["--save-every", 100]])
@pytest.mark.parametrize(
    ("task", "history", "stream"),
    [
        ("binary", CLICKS, labelled([0] * 5000)),
        ("binary", CLICKS, labelled([1] * 60)),
        ("binary", CLICKS, labelled(([0] * 999 + [1]) * 3)),
        ("regression", RATINGS, labelled([0] * 500, RATINGS)),
        ("multiclass", labelled([0, 1, 2] * 300), labelled([1] * 90)),
    ],
)
def test_stuck_labels_are_not_saved_over_the_model(task, history, stream, flags):
    ffmcli.train(history, "model", task=task, epochs=2)
    before = Path("model").read_bytes()
    with pytest.raises(ffmcli.FfmError, match=r"unlike the model's earlier.* model.learned-1"):
        learn(stream, *flags)
    assert Path("model").read_bytes() == before
    assert ffmcli.load("model.learned-1").info()["task"] == task


def test_a_learner_saves_again_once_the_labels_are_back():
    learner = ffmcli.Learner()
    learner.learn(CLICKS + labelled([0] * 2000))
    with pytest.raises(ffmcli.FfmError, match="hardly vary"):
        learner.save("model")
    assert not Path("model").exists()
    learner.learn(CLICKS)
    learner.save("model")
    assert ffmcli.load("model").evaluate(SAMPLES / "te.ffm")["logloss"] < 0.5


RARE = [int(at % 500 == 0) for at in range(5000)]
BALANCED = ["1:499" if label else "0" for label in RARE]


@pytest.mark.parametrize(
    ("history", "stream", "flags"),
    [
        (labelled(RARE), labelled([0] * 3000), []),
        (labelled(BALANCED), labelled(BALANCED), []),
        (CLICKS, CLICKS + labelled([1] * 200), []),
        (CLICKS, labelled([0] * 9 + [1]) * 500, []),
        (CLICKS, labelled(RARE), ["--negative-rate", 1]),
    ],
)
def test_honest_runs_of_one_label_are_saved(history, stream, flags):
    ffmcli.train(history, "model", epochs=3, negative_rate=0.002 if flags else None)
    before = Path("model").read_bytes()
    learn(stream, *flags)
    assert Path("model").read_bytes() != before


@pytest.mark.parametrize("on_error", ["stop", "skip"])
def test_three_labels_are_not_binary(on_error, click_model):
    three = write("three", "\n".join(labelled([-1, 0, 1] * 100)))
    for words in ["learn", three, "new"], ["eval", three, click_model]:
        with pytest.raises(ffmcli.DataError, match="both -1 and 0"):
            ffm_here(*words, "--on-error", on_error)
    assert not Path("new").exists()


def test_predict_gives_no_loss_for_three_labels(click_model, capsys):
    ffm_here("predict", write("three", "\n".join(labelled([-1, 0, 1]))), click_model, "out")
    assert "logloss" not in "".join(capsys.readouterr())
    assert len(np.loadtxt("out")) == 3


def test_a_stray_negative_label_is_a_bad_row():
    lines = labelled([0, 1, 0, -1, 0])
    with pytest.raises(ffmcli.DataError, match=":4: the stream has both -1 and 0"):
        ffmcli.Learner().learn(lines)
    learner = ffmcli.Learner(on_error="skip")
    skipped = [np.isnan(learner.learn([line])[0]) for line in lines]
    assert skipped == [False, False, False, True, False]
