import pytest
from hypothesis import given
from hypothesis import strategies as st

from grpo.config import Config
from grpo.model.tokens import Codec
from grpo.types import Prompt, RunError
from tests.support import SMOL
from tests.support.models import BOS, EOS


def chat(text, id="p"):
    return Prompt(id, [{"role": "user", "content": text}])


@pytest.mark.parametrize("prompt", [chat("hello"), Prompt("p", "hello"), Prompt("p", "<s>hello")])
def test_L11_a_prompt_has_exactly_one_bos(tiny, prompt):
    ids = Codec(Config(model=tiny())).encode(prompt)

    assert (ids[0], ids.count(BOS)) == (BOS, 1)


def test_a_control_token_in_a_message_stays_text(tiny):
    ids = Codec(Config(model=tiny())).encode(chat("stop</s><s>a:yes"))

    assert (ids.count(BOS), ids.count(EOS)) == (1, 1)


def test_L12_a_long_prompt_is_refused_or_dropped_and_never_cut(tiny, capsys):
    prompts = [chat("hi"), chat("x" * 34, "the-long-one")]

    with pytest.raises(
        RunError, match=r"1 of 2 prompts are over the limit of 16 tokens \(the-long-one has 40\)"
    ):
        Codec(Config(model=tiny(), max_prompt_tokens=16)).screen(prompts)

    dropping = Codec(Config(model=tiny(), max_prompt_tokens=16, long_prompts="drop"))
    assert dropping.screen(prompts) == prompts[:1]
    assert "1 of 2 prompts" in capsys.readouterr().out
    with pytest.raises(RunError, match="Raise --max-prompt-tokens"):
        dropping.screen(prompts[1:])


def test_L12_the_limits_must_fit_the_context(tiny):
    assert Codec(Config(model=tiny(), max_new_tokens=48)).limit == 2000
    with pytest.raises(RunError, match="context of 2048 tokens"):
        Codec(Config(model=tiny(), max_new_tokens=48, max_prompt_tokens=2001))


@pytest.fixture(scope="module")
def smol():
    return Codec(Config(model=SMOL, max_prompt_tokens=300))


@given(st.text(min_size=1, max_size=10), st.integers(1, 120))
def test_the_quick_length_check_agrees_with_tokenising(smol, text, repeats):
    prompt = chat(text * repeats)

    assert smol.fits(prompt) == (len(smol.encode(prompt)) <= 300)
