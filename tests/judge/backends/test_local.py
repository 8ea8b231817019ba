"""The local back end, with a real entailment classifier and a real chat model."""

from statistics import fmean

import pytest
import torch

import data
from judge.grading import Judge
from judge.rubric import parse_rubric
from judge.types import JudgeConfig, JudgeError
from rewards.alignment import spearman
from tests.support import NLI, SMOL

RUBRIC = parse_rubric("Points: 6, Item: The key is under the mat.\nPoints: 4, Item: The door is red.")


def test_the_small_judge_is_competent_on_the_bundled_sample():
    judge, examples = Judge(JudgeConfig(judge=NLI)), data.load("sample", split="holdout")[:15]

    alignments = [
        spearman(judge.scores(e.question, e.answers, e.rubric, "gold", 3), e.meta["quality"])
        for e in examples
    ]

    assert fmean(alignments) > 0.9
    assert judge.counters()["judge/calls"] == 15  # Repeating a deterministic judge would add nothing.


def test_a_long_answer_is_read_to_its_end():
    filler = " ".join(example.answers[0] for example in data.load("sample")[:21]) + " "
    judge = Judge(JudgeConfig(judge=NLI))
    assert judge.backend.reader.length(filler) > 512

    assert judge.scores("q", [filler + "The key is under the mat.", filler], RUBRIC, "reward") == [0.6, 0]


def test_windows_cover_the_text_and_an_overlong_item_is_not_refused():
    judge, text = Judge(JudgeConfig(judge=NLI)), " ".join(f"word{n}" for n in range(300))

    windows = judge.backend.reader.windows(text, 100, overlap=12)

    assert set(text.split()) <= {word for window in windows for word in window.split()}
    assert max(map(judge.backend.reader.length, windows)) <= 102
    assert judge.scores("q", ["Hello."], parse_rubric(f"Points: 1, Item: {text}"), "reward") == [0]


def test_a_chat_judge_gives_the_verdicts_of_plain_forward_passes():
    judge, answers = Judge(JudgeConfig(judge=f"local:{SMOL}")), ["The door is red.<|im_end|>", "No idea."]
    reader = judge.backend.reader
    prompts = [[reader.prompt("Where?", answer, item.text) for item in RUBRIC.items] for answer in answers]
    with torch.no_grad():
        logits = [
            [reader.model(torch.tensor([p], device=reader.device)).logits[0, -1] for p in row]
            for row in prompts
        ]
    leads = [[float(last[reader.yes] - last[reader.no]) for last in row] for row in logits]

    assert reader.leads(prompts[0]) == pytest.approx(leads[0], abs=1e-3)
    assert judge.verdicts("Where?", answers, RUBRIC, "reward") == [
        [lead > 0 for lead in row] for row in leads
    ]
    assert prompts[0][0].count(2) == prompts[1][0].count(2)  # The typed end token stayed text.


def test_a_missing_model_is_named():
    with pytest.raises(JudgeError, match="cannot use the judge local:/no/such/judge"):
        Judge(JudgeConfig(judge="local:/no/such/judge")).check()


def test_the_classifier_gives_the_logits_of_its_plain_layers():
    reader, example = Judge(JudgeConfig(judge=NLI)).backend.reader, data.load("sample")[0]
    items = [example.rubric.items[0].text] * len(example.answers)
    inputs = reader.tokenizer(list(example.answers), items, padding=True, return_tensors="pt")
    plain = type(reader.model).from_pretrained(NLI.removeprefix("local:"))

    with torch.inference_mode():
        expected = plain(**inputs).logits
        found = reader.model(**inputs.to(reader.device)).logits

    torch.testing.assert_close(found.cpu().float(), expected, atol=1e-4, rtol=0)
