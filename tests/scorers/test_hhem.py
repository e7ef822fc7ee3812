"""The loader, on a small random checkpoint that is laid out like HHEM-2.1-Open's."""

import json

import pytest

from parapet.errors import Refusal
from parapet.scorers import HHEM

pytestmark = pytest.mark.models

SOURCE = "The parcel left Lyon on Monday."
CLAIM = "The parcel has left."
SHARED, EMBEDDINGS = "t5.transformer.shared.weight", "t5.transformer.encoder.embed_tokens.weight"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    import torch
    from transformers import AutoTokenizer, T5Config, T5ForTokenClassification

    foundation = tmp_path_factory.mktemp("foundation")
    tokenizer = AutoTokenizer.from_pretrained("google/flan-t5-small")
    config = T5Config.from_pretrained("google/flan-t5-small", d_model=16, d_ff=32, num_layers=2, num_labels=2)
    tokenizer.save_pretrained(foundation)
    config.save_pretrained(foundation)
    torch.manual_seed(0)
    return T5ForTokenClassification(config).eval(), tokenizer, foundation


@pytest.fixture
def weights(original):
    return {f"t5.{key}": value.clone() for key, value in original[0].state_dict().items()}


@pytest.fixture
def saved(original, tmp_path):
    from safetensors.torch import save_file

    def save(weights):
        save_file(weights, tmp_path / "model.safetensors")
        remote = {"AutoConfig": "remote.Config", "AutoModelForSequenceClassification": "remote.Model"}
        config = {"model_type": "HHEMv2Config", "auto_map": remote, "foundation": str(original[2])}
        (tmp_path / "config.json").write_text(json.dumps(config))
        (tmp_path / "remote.py").write_text("raise SystemExit('remote code ran')")
        return tmp_path

    return save


@pytest.mark.parametrize("left_out", [SHARED, EMBEDDINGS, None])
def test_the_score_is_the_saved_models_own(original, weights, saved, left_out):
    model, tokenizer, _ = original
    prompt = "<pad> Determine if the hypothesis is true given the premise?\n\n"
    prompt += f"Premise: {SOURCE}\n\nHypothesis: {CLAIM}"
    expected = model(**tokenizer(prompt, return_tensors="pt")).logits[0, 0].softmax(0)[1].item()
    weights.pop(left_out, None)
    assert HHEM(saved(weights)).score(CLAIM, [SOURCE]).score == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    "damage",
    [
        lambda weights: (weights.pop(SHARED), weights.pop(EMBEDDINGS)),
        lambda weights: weights.pop("t5.classifier.bias"),
        lambda weights: weights.update({"t5.classifier.bias": weights["t5.classifier.bias"][:1]}),
        lambda weights: weights.update({"t5.adapter.weight": weights["t5.classifier.bias"].clone()}),
    ],
    ids=["no embeddings", "no bias", "wrong shape", "left over"],
)
def test_weights_that_do_not_load_fully_are_refused(weights, saved, damage):
    damage(weights)
    with pytest.raises(Refusal, match="did not load fully"):
        HHEM(saved(weights)).warm()


def test_a_model_that_returns_nan_is_refused(weights, saved):
    weights["t5.classifier.bias"][0] = float("nan")
    with pytest.raises(Refusal, match="no number"):
        HHEM(saved(weights)).score(CLAIM, [SOURCE])


def test_a_folder_without_weights_is_refused(tmp_path):
    with pytest.raises(Refusal, match="could not be loaded"):
        HHEM(tmp_path).warm()


def test_the_end_of_a_long_source_is_read(weights, saved):
    scorer = HHEM(saved(weights))
    filler = "Nothing happened that day. " * 2000
    assert (
        scorer.score(CLAIM, [filler + SOURCE]).score
        != scorer.score(CLAIM, [filler + "The parcel is here."]).score
    )


def test_a_script_that_the_tokenizer_lacks_is_compared_by_its_words(weights, saved):
    scorer = HHEM(saved(weights))
    assert not scorer.score("包裹已经从上海发出。", ["包裹已经从上海发出。"]).failed
    assert scorer.score("退款明天到账。", ["包裹已经从上海发出。"]).failed
