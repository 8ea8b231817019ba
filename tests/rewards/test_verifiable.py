"""`--reward verifiable`: its prompts, what it pays, and what it refuses."""

import shutil
from pathlib import Path

import pytest
import yaml

from data.types import Example
from grpo.diagnosis.watch import DEAD_STEPS
from grpo.types import Completion, Group
from rewards.job import assemble
from rewards.settings import resolve
from rewards.verifiable.recipe import DEFAULTS
from rewards.verify import keyed
from rewards.verify.keyed import verifiable_score
from tests.support import groups_of, metrics_of, write_lines

WORDS = ["apples", "bricks", "candles", "drums", "eggs", "flags", "gates", "horns"]
PROBLEMS = [{"problem": f"Count the {word}.", "answer": "12"} for word in WORDS]
QUESTIONS = [
    {"question": f"Which metal is in {word}?", "options": {"1": "Iron", "2": "Zinc"}, "answer_idx": "2"}
    for word in WORDS
]


def job_of(model, name="math", rows=PROBLEMS, **settings):
    data = (f"{name}={write_lines('rows.jsonl', rows)}",)
    flags = {"reward": ("verifiable",), "model": str(model), "data": data, "max_new_tokens": 8}
    return assemble(resolve(flags | settings))[0]


def scores_of(job, texts, finish="stop"):
    completions = [Completion([1], [0.0], finish)] * len(texts)
    return job.task.score(Group(1, 0, 0, job.task.draw(1, 0, 0), [1], 0, completions, texts))


def test_it_pays_one_or_zero_and_records_why(tiny):
    scores = scores_of(job_of(tiny()), [r"\boxed{12}", "Answer: 13", "Hmm, well", r"\boxed{9^{9^{9^9}}}"])

    assert [score.value for score in scores] == [1, 0, 0, 0]
    assert [score.parts["found"] for score in scores] == [True, True, False, True]
    assert [score.parts["timed_out"] for score in scores] == [False, False, False, True]
    assert [score.parts["answer"] for score in scores] == ["12", "13", None, "9^{9^{9^9}}"]


def test_the_prompt_shows_lettered_options_but_no_solution(tiny):
    maths, choice = job_of(tiny()), job_of(tiny(), "medqa", QUESTIONS)

    assert "12" not in str(maths.task.draw(1, 0, 0).content)
    assert "?\nA. Iron\nB. Zinc\n" in choice.task.draw(1, 0, 0).content[0]["content"]
    assert [score.value for score in scores_of(choice, ["Answer: B", "Answer: A", "Zinc"])] == [1, 0, 1]


def test_a_number_that_the_length_limit_may_have_cut_is_no_answer(tiny):
    texts = ["Answer: 12", "Answer: 12\nLet me check", r"\boxed{12}"]

    assert [score.value for score in scores_of(job_of(tiny()), texts, "length")] == [0, 1, 1]


def test_V11_tags_and_form_earn_nothing(tiny):
    texts = ["<think></think>.", "<think>a</think><answer></answer>" * 2, r"<think>a</think>\boxed{}"]

    assert [score.value for score in scores_of(job_of(tiny()), texts)] == [0, 0, 0]


def test_V12_a_key_that_does_not_verify_is_counted_and_never_drawn(tiny):
    broken = [{"problem": f"Name a sign for {word}.", "answer": "?"} for word in WORDS]

    job = job_of(tiny(), rows=PROBLEMS + broken)

    assert job.about.data["math"]["left out of train: the key does not verify"] > 0
    assert {job.task.draw(1, slot, 0).info.meta["key"] for slot in range(32)} == {"12"}


@pytest.mark.parametrize("thinking", [False, True])
def test_V13_V14_the_template_decides_whether_a_completion_begins_as_reasoning(tiny, thinking):
    opening = Path(shutil.copytree(tiny(), "opening"), "chat_template.jinja")
    opening.write_text(opening.read_text() + "<think>\n")
    texts = [r"Perhaps \boxed{12}", r"Perhaps \boxed{11}.</think>\boxed{12}"]

    plain, prefilled = (scores_of(job_of(m, thinking=thinking), texts) for m in (tiny(), opening.parent))

    assert [score.value for score in plain] == [1, 1]
    assert [score.value for score in prefilled] == [0, 1]


def test_V14_a_run_whose_reward_never_varies_says_so(command, tiny):
    # The tiny model has no digits, so it cannot be right.
    sizes = f"--steps {DEAD_STEPS} --prompts-per-step 1 --num-generations 2 --max-new-tokens 2"

    printed = command(f"train.py --reward verifiable --debug --model {tiny()} {sizes} --out run")

    assert "warning: task verifiable has been dead for 5 steps" in printed
    assert {(row["reward"], row["reward/timed_out"]) for row in metrics_of("run")} == {(0, 0)}
    assert all(group["id"].startswith("arithmetic/") for group in groups_of("run"))


def test_the_generated_sums_have_the_right_keys(tiny):
    job = job_of(tiny(), data=())

    for example in (job.task.draw(step, 0, 0).info for step in range(1, 50)):
        a, b = (int(word) for word in example.question.replace(".", "").split() if word.isdigit())
        result = a - b if "gives away" in example.question else a + b
        assert verifiable_score(example, f"Answer: {result}").value == 1


def test_data_without_keys_is_refused(command, tiny):
    error = command(f"train.py --reward verifiable --model {tiny()} --data sample", fails=True)

    assert "--data sample leaves nothing to train on" in error


def test_a_dry_run_on_real_rows_needs_no_judge(command, tiny, samples):
    files = f"gsm8k={samples}/gsm8k/test.jsonl medmcqa={samples}/medmcqa/dev.json"

    shown = yaml.safe_load(command(f"train.py --reward verifiable --model {tiny()} --data {files} --dry-run"))

    assert shown["settings"]["num_generations"] == 8
    assert DEFAULTS["prompts_per_step"] % 8 == 0
    assert not shown["projection"]
    assert all(
        counts["train"] > 100 and "does not verify" not in str(counts) for counts in shown["data"].values()
    )


@pytest.mark.parametrize(("version", "keys"), [(2, {"12"}), (1, {"12", "12 (a dozen)"})])
def test_a_key_that_only_its_copy_earns_is_left_out_of_new_runs(tiny, version, keys):
    wordy = [{"problem": f"Say how many {word} fill a box.", "answer": "12 (a dozen)"} for word in WORDS]

    job = job_of(tiny(), rows=PROBLEMS + wordy, data_version=version)

    assert {job.task.draw(1, slot, 0).info.meta["key"] for slot in range(32)} == keys


@pytest.mark.parametrize("key", ['["12"]', "1.20E+01"])
def test_a_key_as_a_table_holds_it_is_earned(tiny, key):
    job = job_of(tiny(), rows=[row | {"answer": key} for row in PROBLEMS])

    assert [score.value for score in scores_of(job, [r"\boxed{12}", r"\boxed{1.2}"])] == [1, 0]


def test_a_row_keeps_its_system_message_and_tools():
    system, user = {"role": "system", "content": "Be brief."}, {"role": "user", "content": "Which?"}
    choice = {"labels": "AB", "key": "A", "tools": [{"name": "f"}]}

    for own in ({"system": "Be brief."}, {"messages": [system, user]}):
        prompt = keyed.question_prompt(Example("q", "Which?", ("Iron", "Zinc"), meta=choice | own))

        assert prompt.content == [system, user | {"content": f"Which?\nA. Iron\nB. Zinc\n\n{keyed.CHOICE}"}]
        assert prompt.tools == [{"name": "f"}]


def test_a_benchmark_beside_training_data_is_only_held_out(tiny):
    held = [{"problem": "How many legs has a spider?", "answer": "8"}]
    data = (f"math={write_lines('a.jsonl', PROBLEMS)}", f"math500={write_lines('b.jsonl', held)}")

    job = job_of(tiny(), data=data)

    assert {job.task.draw(1, slot, 0).stratum for slot in range(32)} == {"math"}
    assert "math500" in job.about.data
