"""The report's figures, against the runs' own records."""

import json
import shutil
from collections import Counter
from pathlib import Path

import pytest
import yaml

from grpo import report
from grpo.diagnosis import verdict
from grpo.diagnosis.page import curves
from grpo.diagnosis.page.sample import Sample
from grpo.run import lock
from grpo.run.history import History
from tests.support import groups_of, launch, metrics_of, read_lines, write_lines
from tests.support.recipes import dishes, dollar_a_call, ledger_of, save_writer
from tests.support.reports import data_of


def summary_of(run):
    return data_of(report.write([Path(run)], Path("page.html")))[0]["runs"][0]


def copy_of(run, name="copy"):
    return Path(shutil.copytree(run, name, ignore=shutil.ignore_patterns("checkpoints", "final", "*.html")))


def causes_in(run):
    return Counter(g["cause"]["cause"] for g in groups_of(run) if g["cause"] and not g["attempt"])


def test_curves_are_the_metrics_and_each_tasks_own(runs):
    run, rows = summary_of(runs.fading), metrics_of(runs.fading)

    for name in ("reward", "reward_std", "zero_std_share", "kl", "entropy", "grad_norm", "reward/correct"):
        assert run["curves"][name]["mean"] == pytest.approx([row[name] for row in rows], rel=1e-5)
    assert run["curves"]["task/fading/zero_std_share"]["mean"] == [0] * 33 + [1] * 7
    assert run["curves"]["task/steady/reward"]["mean"][:3] == [0.27525, 0.2755, None]
    assert sum(seconds for _, seconds in run["time"]) == pytest.approx(sum(row["seconds"] for row in rows))
    assert dict(run["time"])["Sampling"] == pytest.approx(sum(row["sample_seconds"] for row in rows))


def test_a_thinned_curve_keeps_every_step_its_spikes_and_its_gaps():
    values = {1: 1.0, 2: 100.0, 3: 1.0, 7: 5.0}
    spans = curves.spans(values, 3)

    assert spans == [(1, 3), (4, 6), (7, 7)]
    assert curves.thinned(values, spans) == {
        "mean": [34, None, 5],
        "low": [1, None, 5],
        "high": [100, None, 5],
    }


def test_a_function_named_reward_is_not_charted_as_a_second_task():
    def titles(*tasks):
        scopes = ["dev/", *(f"dev/task/{task}/" for task in tasks)]
        row = {scope + name: 0.5 for scope in scopes for name in ("reward", "reward/reward")}
        return [chart["title"] for chart in curves.charts([curves.of_run([], [], [row | {"step": 0}], 9)])]

    assert titles("a") == ["Dev reward", "Dev: reward"]
    assert titles("a", "b/c") == ["Dev reward", "Dev: reward", "Dev reward: a", "Dev reward: b/c"]


def test_a_late_collapse_does_not_hide_behind_the_runs_average(runs):
    run = summary_of(runs.fading)
    tasks = {row["name"]: row["figures"] for row in run["health"]["rows"] if not row["within"]}

    assert tasks["fading"][:2] == [[7 / 40, True], [33 / 40, True]]
    assert sum(cause["count"] for cause in run["causes"]) == 8
    assert any(row["text"].startswith("Task fading: solved") for row in run["verdict"]["rows"])


def test_a_task_that_was_all_right_at_first_has_diverged(runs):
    copy = copy_of(runs.fading)
    for step in range(1, 41):  # 14 dead steps, and then 26 live ones.
        records = read_lines(runs.fading / f"groups/step-0000{40 if step <= 14 else 10}.jsonl")
        write_lines(copy / f"groups/step-{step:06}.jsonl", [record | {"step": step} for record in records])

    assert verdict.of_run(History(copy)).tasks == {"steady": "stalled", "fading": "diverged"}


def test_a_sample_keeps_rare_causes_and_leaves_the_counts_whole(runs, monkeypatch):
    whole, every = data_of(report.write([runs.fading], Path("whole.html")))
    monkeypatch.setattr(report, "GROUP_BYTES", 20_000)
    sampled, groups = data_of(report.write([runs.fading], Path("sampled.html")))
    kinds = sampled["runs"][0].pop("kinds")

    assert len(every) == sum(kind["recorded"] for kind in kinds) == 80
    assert 10_000 < len(json.dumps(groups, separators=(",", ":"))) <= 20_000
    assert Counter((g["task"], g["kind"]) for g in groups) == {
        (k["task"], k["kind"]): k["shown"] for k in kinds
    }
    assert {group["kind"] for group in groups} == {"live", *causes_in(runs.fading)}
    assert {cause["name"]: cause["count"] for cause in sampled["runs"][0]["causes"]} == causes_in(runs.fading)
    assert sampled["runs"][0] == {name: part for name, part in whole["runs"][0].items() if name != "kinds"}


def test_a_sample_is_spread_over_the_whole_run(runs):
    record, sample = groups_of(runs.fading)[0], Sample(History(runs.fading), 0, 300_000)
    for step in range(3000):
        sample.add(record | {"step": step})
    thirds = Counter(group["step"] // 1000 for group in sample.groups())

    assert all(0.25 < thirds[third] / thirds.total() < 0.42 for third in range(3))


def test_redraws_are_listed_but_not_counted_and_a_null_metric_has_no_curve(runs):
    figures, groups = data_of(runs.hostile / "report.html")
    (run,) = figures["runs"]

    assert [(group["attempt"], group["fate"]) for group in groups] == [(0, "replaced"), (1, "used")] * 2
    assert sum(cause["count"] for cause in run["causes"]) == 2
    assert run["health"]["rows"][0]["figures"][0] == [1, False]
    assert "kl" not in run["curves"]


def test_runs_side_by_side_show_the_settings_in_which_they_differ(runs):
    other = copy_of(runs.fading)
    description = yaml.safe_load((other / "config.yaml").read_text())
    del description["settings"]["normaliser"]
    (other / "config.yaml").write_text(yaml.safe_dump(description))

    figures, _ = data_of(report.write([runs.fading, other], Path("page.html")))

    assert [(row["name"], row["values"]) for row in figures["settings"] if row["differs"]] == [
        ("--normaliser", ["none", "not recorded"])
    ]


def test_a_run_that_is_still_going(runs):
    going = copy_of(runs.fading)
    lines = (going / "metrics.jsonl").read_text().splitlines(keepends=True)
    (going / "metrics.jsonl").write_text("".join(lines[:10]) + lines[10][:50])
    for path in sorted(going.glob("groups/*"))[11:]:
        path.unlink()
    (going / "ended.json").unlink()
    with lock.held(going):
        run = summary_of(going)

    assert run["about"][-1] == "groups recorded for 11 steps"
    assert run["verdict"]["rows"][-1]["text"] == "Still going after 11 of 40 steps."

    shutil.rmtree(going / "groups")
    assert "groups/" in summary_of(going)["verdict"]["rows"][0]["text"]
    (going / "metrics.jsonl").unlink()
    assert summary_of(going)["verdict"]["word"] == "too early"


def test_it_says_when_live_groups_change_no_weights(runs):
    frozen = copy_of(runs.fading)
    rows = [row | {"lr": 0.0, "updates": int(row["step"] > 3)} for row in metrics_of(frozen)]
    write_lines(frozen / "metrics.jsonl", rows)
    (frozen / "config.yaml").write_text((frozen / "config.yaml").read_text().replace(" lr: 0.01", " lr: 0"))

    assert summary_of(runs.fading)["findings"] == []
    run = summary_of(frozen)
    assert [line.split(",")[0] for line in run["findings"]] == ["no update in 3 of 40 steps"]
    assert (run["verdict"]["word"], "--lr is 0" in run["verdict"]["rows"][0]["text"]) == ("stalled", True)


def test_spend_is_the_ledgers(tiny, command, server):
    server.script = dollar_a_call(server)
    sizes = "--steps 2 --max-new-tokens 8 --num-generations 2 --judge openai:m --judge-prices 1 1 1"
    command(
        f"train.py --reward functional --debug --model {save_writer(tiny)} --data {dishes()} {sizes} --out r"
    )
    run, paid = data_of("r/report.html")[0]["runs"][0], [entry["dollars"] for entry in ledger_of("r")]
    first = metrics_of("r")[0]["judge/calls"]

    assert 0 < first < len(paid)
    assert dict(run["spend"]["figures"])["Cost"] == f"${sum(paid):.2f}"
    assert run["curves"]["dollars"]["mean"] == pytest.approx([sum(paid[:first]), sum(paid)], rel=1e-4)


def test_the_command_names_its_runs_and_its_page(runs, command):
    copy_of(runs.sft, "a/run"), copy_of(runs.sft, "b/run")
    Path("runs").mkdir()
    Path("runs/latest.txt").write_text("b/run\n")

    assert "in b/run/report.html" in command("eval.py report")
    assert "in new/x.html" in command("eval.py report --output new/x.html a/run")
    assert "in report.html" in command("eval.py report a/run b/run ./a/run/")
    assert [run["name"] for run in data_of("report.html")[0]["runs"]] == ["a/run", "b/run"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("nowhere", "nowhere is not a run folder"),
        ("copy --output copy/metrics.jsonl", "name a .html file"),
        ("copy --output copy/config.yaml/x.html", "cannot write copy/config.yaml/x.html"),
        ("copy --ouput x.html", "Did you mean --output?"),
    ],
)
def test_bad_input_gets_one_line(runs, command, words, message):
    copy_of(runs.sft)

    assert message in command(f"eval.py report {words}", fails=True)


def test_it_needs_no_torch(runs):
    script = "import sys, eval; eval.main(); print('torch' in sys.modules)"

    assert launch("-c", script, "report", runs.fading, "--output", "x.html").endswith("False\n")
