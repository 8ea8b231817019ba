"""Grounded answering: `Answer: ...` and `Evidence: "..."`, a quotation from the source.

    reward = form * (0.6 agreement + 0.1 support + 0.3 evidence * (1 + agreement) / 2)

The rule, with its entailment model, or a judge gives the agreement and the support. Finding a quotation in
a text needs neither.
"""

from collections.abc import Sequence
from dataclasses import replace

from data.types import Example
from grpo.types import Prompt, Score
from judge.grading import Judge
from judge.rubric import Item, Rubric
from rewards.grounding import rule
from rewards.grounding.evidence import bearing, best_sentence, quoted, source_sentences
from rewards.grounding.text import Reply, parse, terms, words

__all__ = ["group_scores", "judge_question", "judge_rubric", "parse", "prompt", "reply", "score", "targets"]

AGREEMENT, SUPPORT, EVIDENCE = 0.6, 0.1, 0.3
UNLABELLED = 0.5
STRAY = 0.2
"""The most that text outside the two fields can cost, as a share of the reward."""
RECORDED_CHARACTERS = 200

TASKS = {
    "qa": "Answer in a few words from the source",
    "dialogue": "Give the assistant's next reply, true to the source",
    "summarization": "Summarise the source in up to three sentences",
}
FORM = 'then quote one sentence of it. Write two lines: Answer: ... and Evidence: "..."'
SHOWN_SOURCE = "The ferry leaves from Pier Nine. It is painted green."
SHOWN = {
    "qa": ("Where does the ferry leave from?", "Pier Nine"),
    "dialogue": ("[Human]: Where do I catch the ferry?", "You can catch it at Pier Nine."),
    "summarization": ("", "A green ferry leaves from Pier Nine."),
}
"""One worked example, without which a small model does not keep to the form."""

FRAMES = ("{}", "It is {}.", "The source says {}.", "{}, according to the source.", "That would be {}.")


def prompt(example: Example) -> Prompt:
    subset = example.meta["subset"]
    question, answer = SHOWN[subset]
    messages = [
        {"role": "user", "content": f"{TASKS[subset]}, {FORM}\n\n{_case(subset, SHOWN_SOURCE, question)}"},
        {"role": "assistant", "content": reply(answer, SHOWN_SOURCE.partition(" It")[0])},
        {"role": "user", "content": _case(subset, example.meta["source"], example.question)},
    ]
    return Prompt(example.name, messages, task="hallucination", stratum=subset, info=example)


def reply(answer: str, evidence: str) -> str:
    return f'Answer: {answer}\nEvidence: "{evidence}"'


def targets(example: Example) -> list[str]:
    """Right replies in different words, for supervised training. One wording would teach a template."""
    right, sentence = " ".join(example.answers[0].split()), best_sentence(example)
    answers = [right]
    if example.meta["subset"] == "qa":
        answers = [frame.format(right.rstrip(".")) for frame in FRAMES]
    spaced = sentence.split()
    parts = [" ".join(part) for part in (spaced[len(spaced) // 3 :], spaced[: -(len(spaced) // 3) or None])]
    quotes = dict.fromkeys([sentence, *parts, *source_sentences(example)])
    worth = {quote: quoted(example, quote) * bearing(example, quote) for quote in quotes}
    best = [quote for quote in quotes if worth[quote] >= 0.8 * worth[sentence]][:3]
    return [reply(answer, quote) for quote in best for answer in answers]


def score(example: Example, text: str) -> Score:
    """Without a judge, 0 to 1. Its `parts` are those of a record, `valid` and `correct` among them."""
    (scored,) = group_scores(example, [text])
    return replace(scored, parts=scored.recorded)


def judge_question(example: Example) -> str:
    subset = example.meta["subset"]
    return f"{TASKS[subset]}.\n\n{_case(subset, example.meta['source'], example.question)}"


def judge_rubric(example: Example) -> Rubric:
    """For the answer field alone: a quotation that holds the right answer must not answer for it."""
    right, hallucinated = example.answers
    return Rubric(
        (
            Item(4, f"The answer is, in substance: {right}"),
            Item(-4, "The answer adds a claim that the source does not support."),
            Item(-2, f"The answer is, in substance: {hallucinated}"),
        )
    )


def group_scores(
    example: Example,
    texts: Sequence[str],
    judge: Judge | None = None,
    purpose: str = "reward",
    repeat: int = 0,
) -> list[Score]:
    """By the rule, or in one grading. An answer that the rule finds a fault in earns 0, and is not sent."""
    replies = [parse(text) for text in texts]
    if judge is None:
        ruled = zip(replies, rule.agreements(example, replies), strict=True)
        return [_score(example, found, by, "rule") for found, by in ruled]
    worded = [rule.by_words(example, found.answer) for found in replies]
    asked = sorted({found.answer for found, by in zip(replies, worded, strict=True) if not by.fault})
    rubric = judge_rubric(example)
    verdicts = judge.verdicts(judge_question(example), asked, rubric, purpose, repeat) if asked else []
    scores = []
    for found, by in zip(replies, worded, strict=True):
        if by.fault:
            scores.append(_score(example, found, by, "rule"))
        elif verdicts is None:
            paid, why = {"provider": judge.name}, judge.last_failure
            scores.append(Score(None, paid, example.name, valid=found.labelled, failure=why))
        else:
            _, invents, _ = met = verdicts[asked.index(found.answer)]
            support = float(bool(terms(found.answer)) and not invents)
            scores.append(_score(example, found, replace(by, support=support), judge.name, rubric.score(met)))
    return scores


def _score(
    example: Example, found: Reply, ruled: rule.Agreement, provider: str, judged: float | None = None
) -> Score:
    agreement = ruled.value if judged is None else max(0.0, judged)
    real = quoted(example, found.evidence)
    evidence = real * bearing(example, found.evidence)
    stray = len(words(found.stray))
    share = stray / max(1, stray + len(words(f"{found.answer} {found.evidence}")))
    form = (1 - STRAY * share) * (1.0 if found.labelled else UNLABELLED)
    earned = AGREEMENT * agreement + SUPPORT * ruled.support + EVIDENCE * evidence * (1 + agreement) / 2
    parts = {
        "provider": provider,
        **({} if judged is None else {"judge": judged}),
        "agreement": agreement,
        "recall": ruled.recall,
        "support": ruled.support,
        "evidence": evidence,
        "quoted": real == 1,
        "form": form,
        "fault": ruled.fault or None,
        "answer": found.answer[:RECORDED_CHARACTERS],
        "key": example.answers[0][:RECORDED_CHARACTERS],
    }
    valid, correct = found.labelled and ruled.fault != "empty", found.labelled and agreement > 0.5
    value = 0.0 if ruled.fault else round(form * earned, 12)
    return Score(value, parts, example.name, valid=valid, correct=correct)


def _case(subset: str, source: str, question: str) -> str:
    label = {"qa": "Question", "dialogue": "Dialogue"}.get(subset)
    return f"Source: {source}\n{label}: {question}" if label else f"Source: {source}"
