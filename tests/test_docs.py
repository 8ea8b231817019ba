"""The docs' examples give what they show, and what the docs name exists."""

import doctest
import re
from dataclasses import fields

import pytest

import eval as evaluate
import train
from grpo.types import flag
from tests.support import ROOT


@pytest.mark.parametrize("page", ["numbers.md", "rubrics.md"])
def test_examples(page):
    result = doctest.testfile(str(ROOT / "docs" / page), module_relative=False)

    assert result.attempted > 0
    assert result.failed == 0


def test_every_flag_that_the_docs_mention_exists():
    known = {
        flag(spec.name)
        for cls in (train.Command, *train.SETTINGS, evaluate.EvalConfig)
        for spec in fields(cls)
    }
    text = "".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])

    mentioned = set(re.findall(r"`(--[a-z-]+)[` ]", text))

    assert mentioned - known == {"--help", "--no-thinking", "--structured-outputs-config"}


def test_every_listed_fault_has_a_test():
    listed = set(re.findall(r"\b[ALRFJDX]\d+(?=[, ])", (ROOT / "docs/faults.md").read_text()))
    names = " ".join(re.findall(r"def (test\w+)", "".join(p.read_text() for p in ROOT.glob("tests/**/*.py"))))

    assert len(listed) > 30
    assert {fault for fault in listed if f"_{fault}_" not in names} == set()
