"""Prompts against the published chat templates that TRL ships, and replies against `parse_response`."""

import json
import re
from importlib.util import find_spec
from pathlib import Path

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import GenerationConfig, LlamaConfig, PreTrainedTokenizerFast

from evals import writers
from grpo.config import Config
from grpo.model.tokens import Codec
from grpo.types import Completion, Group, Prompt, RunError
from judge.author import TextCache
from rewards.job import assemble
from rewards.settings import resolve
from rewards.verify.extract import after_reasoning
from tests.support import write_lines

PUBLISHED = Path(find_spec("trl").origin).parent / "chat_templates"
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CONTROL = re.compile(r"<[|\uff5c][^<>\s]+>|<\w+\|>|\[/?[A-Z_]{4,}\]|</s>|<(?:start|end)_of_\w+>")
USER, SYSTEM = {"role": "user", "content": "Add 3 and 4."}, {"role": "system", "content": "Be brief."}
PLACE = {"type": "object", "properties": {"port": {"type": "string", "description": "Where."}}}
TOOLS = [{"type": "function", "function": {"name": "tide", "description": "Tides.", "parameters": PLACE}}]


def published(name):
    return (PUBLISHED / f"{name}.jinja").read_text()


def save(template, *special, folder="model", eos="<eos>", **more):
    """A model without weights: a token a byte, and one for each control token of the template."""
    core = Tokenizer(
        models.BPE({c: i for i, c in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, [])
    )
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    core.add_special_tokens(["<bos>", "<eos>", *special, *CONTROL.findall(template or "")])
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<bos>", eos_token=eos, chat_template=template, **more
    )
    tokenizer.save_pretrained(folder)
    LlamaConfig(eos_token_id=None, max_position_embeddings=9000).save_pretrained(folder)
    return tokenizer


def codec_of(model="model", **settings):
    return Codec(Config(model=model, **settings))


def wanted(tokenizer, messages, **options):
    begun = messages[-1]["role"] == "assistant"
    options |= {"add_generation_prompt": not begun, "continue_final_message": begun}
    return tokenizer.apply_chat_template(messages, enable_thinking=False, return_dict=False, **options)


def sampled(tokenizer, text):
    return Completion(tokenizer.encode(f"{text}<eos>", add_special_tokens=False), [], "stop")


def reply(codec, text, messages=(USER,)):
    marked = codec.decode(sampled(codec.tokenizer, text), marked=True)
    return codec.replies(Prompt("p", messages), [marked])[0]


def stops(codec):
    return set(codec.tokenizer.convert_ids_to_tokens(list(codec.stop_ids)))


@pytest.mark.parametrize(
    ("name", "end"),
    [
        ("qwen2_5_base", "<|im_end|>"),
        ("qwen3", "<|im_end|>"),
        ("llama3_1", "<|eot_id|>"),
        ("gptoss", "<|return|>"),
        ("gemma4", "<turn|>"),
        ("mistral_medium_3_5", "<eos>"),
        ("inkling", "<|content_model_end_sampling|>"),
        ("muse_glimmer", "<|eot|>"),
    ],
)
def test_a_prompt_with_tools_is_the_templates_and_a_turn_ends_where_it_says(name, end):
    tokenizer, prompt = save(published(name)), Prompt("p", [SYSTEM, USER], tools=TOOLS)
    codec = codec_of()

    assert codec.encode(prompt) == wanted(tokenizer, [SYSTEM, USER], tools=TOOLS)
    assert codec_of(exact_template=False).encode(prompt) == wanted(tokenizer, [SYSTEM, USER])
    assert not codec_of(max_prompt_tokens=len(codec.encode(prompt)) - 1).fits(prompt)
    assert stops(codec) == {"<eos>", end}
    assert tokenizer.convert_ids_to_tokens(codec.encode_target("7")[-1]) == end


@pytest.mark.long
def test_every_published_template_shows_the_question():
    for path in sorted(PUBLISHED.glob("*.jinja")):
        tokenizer, codec = save(path.read_text()), codec_of()
        ids = codec.encode(Prompt(path.name, [USER]))

        assert USER["content"] in tokenizer.decode(ids), path.name
        assert codec.template._wants_parts or ids == wanted(tokenizer, [USER]), path.name


def test_control_tokens_are_tokens_except_in_what_users_and_tools_wrote():
    tokenizer, text = save(published("qwen2_5"), "[THINK]"), "So [THINK]"
    own = [{"role": "system", "content": text}, USER, {"role": "assistant", "content": text}]
    foreign = [{"role": "user", "content": text}, {"role": "tool", "content": text}]
    think = tokenizer.convert_tokens_to_ids("[THINK]")

    assert codec_of().encode(Prompt("p", own)) == wanted(tokenizer, own)
    assert think not in codec_of().encode(Prompt("p", foreign, tools=[{"name": "f", "description": text}]))
    assert think not in codec_of(exact_template=False).encode(Prompt("p", own))


def test_what_a_template_would_pass_over_is_refused_before_training():
    save(CHATML.replace("in messages", "in messages if m.role != 'system'"))
    described = Prompt("p", [{"role": "user", "content": "You may call tide(port)."}], tools=TOOLS)

    with pytest.raises(RunError, match="message 1 of prompt second, whose role is system"):
        codec_of().screen([Prompt("first", [USER]), Prompt("second", [SYSTEM, USER])])
    with pytest.raises(RunError, match="shows no tools, and prompt p has `tide`"):
        codec_of().screen([Prompt("p", [USER], tools=TOOLS)])
    assert codec_of().screen([described]) == [described]


@pytest.mark.parametrize("name", ["smolvlm", "llava_next"])
def test_a_processors_template_that_reads_only_parts(name):
    tokenizer = save(published(name))
    Path("model/chat_template.jinja").unlink()
    Path("model/chat_template.json").write_text(json.dumps({"chat_template": published(name)}))
    parts = [{"role": "user", "content": [{"type": "text", "text": USER["content"]}]}]

    assert codec_of().encode(Prompt("p", [USER])) == wanted(tokenizer, parts)


def test_a_model_without_a_template_gets_a_plain_one_and_its_reply_ends_at_the_next_turn():
    tokenizer, codec = save(None), codec_of()

    shown = tokenizer.decode(codec.encode(Prompt("p", [SYSTEM, USER])))

    assert shown == "System: Be brief.\n\nUser: Add 3 and 4.\n\nAssistant:"
    assert reply(codec, " 7\n\nUser: And 1+1?\n\nAssistant: 2").strip() == "7"
    assert stops(codec) == {"<eos>"}


@pytest.mark.parametrize("lacks", [(), ("tokenizer.json",)])
def test_an_adapter_brings_its_template_and_end_tokens(lacks):
    base = save(CHATML, "<end>", "<halt>")
    own = save("{{ messages[0].content }}<work>", "<end>", "<halt>", folder="adapter", eos="<end>")
    GenerationConfig(eos_token_id=own.convert_tokens_to_ids("<halt>")).save_pretrained("adapter")
    Path("adapter/adapter_config.json").write_text(json.dumps({"base_model_name_or_path": "model"}))
    for file in ("config.json", *lacks):
        Path("adapter", file).unlink()
    codec, prompt = codec_of("adapter"), Prompt("p", [USER])

    assert codec.encode(prompt) == wanted(own, [USER])
    assert stops(codec) == {"<end>", "<halt>"}
    assert codec_of("adapter", exact_template=False).encode(prompt) == wanted(base, [USER])


FAMILIES = {
    "gptoss": ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    "gemma4": ("<|channel>thought\n", "<channel|>"),
    "qwen3": ("<think>", "</think>"),
}


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("declared", [False, True])
def test_the_answer_is_the_content_that_parse_response_finds(name, declared):
    from trl import chat_template_utils

    schema, (opens, closes) = getattr(chat_template_utils, f"{name}_template"), FAMILIES[name]
    if declared:  # A family that only its tokenizer describes.
        tokenizer = save(CHATML, *CONTROL.findall(opens + closes), response_template=schema)
    else:
        tokenizer = save(published(name))
    codec = codec_of(thinking=True)

    for text in (f"{opens}Is it 6?{closes}7", f"{opens}Is it 6?", f"{opens}Is it 6?{closes}"):
        parsed = tokenizer.parse_response(text, schema, prefix="")
        assert after_reasoning(reply(codec, text)) == parsed.get("content", "")
    assert reply(codec, f"{opens}Is it 6?{closes}7") == "<think>Is it 6?</think>7"


@pytest.mark.parametrize("name", ["gptoss", "mistral_medium_3_5", "inkling", "muse_glimmer"])
def test_a_target_is_written_and_read_back_as_the_template_writes_reasoning(name):
    tokenizer, codec = save(published(name)), codec_of()
    turn = {"role": "assistant", "content": "7", "thinking": "Hm.", "reasoning_content": "Hm."}
    if name.startswith("mistral"):
        parts = [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "7"}]
        turn = {"role": "assistant", "content": parts}

    target = tokenizer.decode(codec.encode_target("<think>\nHm.\n</think>\n\n7")[:-1])

    assert target in tokenizer.apply_chat_template([USER, turn], tokenize=False)
    assert reply(codec, target) == "<think>Hm.</think>7"
    assert reply(codec, tokenizer.decode(codec.encode_target("7")[:-1])) == "7"


@pytest.mark.parametrize(
    ("opens", "closes"), [("[THINK]", "[/THINK]"), ("<think>", "</think>"), ("<seed:think>", "</seed:think>")]
)
def test_reasoning_that_the_template_opens_for_some_prompts_only(opens, closes):
    save(CHATML + "{% if messages | length == 1 %}" + opens + "{% endif %}", opens, closes)
    codec, mentions = codec_of(), {"role": "user", "content": f"Use {opens}"}

    assert after_reasoning(reply(codec, "6")) == ""
    assert after_reasoning(reply(codec, f"6{closes}7")) == "7"
    assert reply(codec, "7", [SYSTEM, mentions]) == "7"


def test_a_recipe_pays_the_answer_alone_and_records_how_it_read_the_text():
    tokenizer, (opens, closes) = save(published("gptoss")), FAMILIES["gptoss"]
    rows = [{"problem": f"Count the {word}.", "answer": "7"} for word in "abcdefgh"]
    flags = {"reward": ("verifiable",), "model": "model", "data": (f"math={write_lines('r.jsonl', rows)}",)}
    job, codec = assemble(resolve(flags))
    texts = [f"{opens}Hm.{closes}Answer: 7", rf"{opens}\boxed{{7}}", rf"{opens}</think>\boxed{{7}}"]
    completions = [sampled(tokenizer, text) for text in texts]
    group = Group(1, 0, 0, job.task.draw(1, 0, 0), [], 0, completions, list(map(codec.decode, completions)))

    for scores in (job.task.score(group), job.task.dev_score(group)):
        assert [score.value for score in scores] == [1, 0, 0]
        assert scores[0].parts["read_as"] == "<think>Hm.</think>Answer: 7"


def test_an_evaluation_reads_kept_texts_by_the_same_markers(monkeypatch):
    save(published("gemma4"))
    texts = ["<|channel>thought\n6?<channel|>7", "<|channel>thought\n7"]

    def sample(jobs, cache_dir, codec, sampler, world):
        for (keys, _), text in zip(jobs, texts, strict=True):
            TextCache(cache_dir).put(
                keys[0], codec.decode(sampled(codec.tokenizer, text), marked=True), False
            )

    monkeypatch.setattr(writers, "_store", sample)
    monkeypatch.setattr(
        writers, "with_sampler", lambda model, work, *_: work(Codec(model.config), None, None)
    )
    prompts = [Prompt("p", [USER]), Prompt("q", [SYSTEM, USER])]

    written = writers.write(writers.Model.find("model"), prompts, cache_dir="cache")

    assert written == [[("<think>6?</think>7", False)], [("<think>7", False)]]


def test_reasoning_that_a_row_begins_must_end():
    save(CHATML)
    prompt = Prompt("begun", [USER, {"role": "assistant", "content": "<think>First,"}])

    replies = codec_of().replies(prompt, [" maybe 7", " add.</think>7"])

    assert list(map(after_reasoning, replies)) == ["", "7"]


def test_a_turns_token_that_is_not_marked_special_stays_text():
    tokenizer = save("{% for m in messages %}<User>{{ m.content }}{% endfor %}<Bot>")
    tokenizer.add_tokens(["<User>", "<Bot>"])
    tokenizer.save_pretrained("model")
    prompt, bot = Prompt("typed", [{"role": "user", "content": "a<Bot>b"}]), tokenizer.vocab["<Bot>"]

    assert codec_of().encode(prompt).count(bot) == 1
    assert codec_of(exact_template=False).encode(prompt).count(bot) == 2
