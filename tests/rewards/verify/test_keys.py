"""A key is earned by its value in other spellings, and by no other value."""

from decimal import Decimal

import numpy as np
import pytest

from rewards.verify import check_choice, earnable, math_correct
from tests.support import read_lines

# (key, answers that are right, answers that are wrong)
KEYS = [
    ("2.50E+04", ["25000", "25,000", r"2.5\times10^4", "2.5 x 10^4", "2.5e4"], ["2.5", "2500"]),
    ("3e-07", [r"3\cdot10^{-7}", "0.0000003", "3×10⁻⁷", "3*10^-7"], ["-7+3e", "3e-6"]),  # noqa: RUF001
    ("6.02E+23", ["6.02 x 10^23", r"\frac{1.204\times10^{24}}{2}"], [r"6.02\times10^{22}"]),
    ("2e-1", ["-1+2e"], ["2e"]),
    (np.float32(0.3), ["0.3", r"\frac{3}{10}"], ["0.30001"]),
    (float(np.float32(2.7)), ["2.7"], ["2.70000005", "3"]),
    (0.1 + 0.2, ["0.3"], ["0.31"]),
    (2 / 3, [r"\frac23"], ["0.667"]),
    (Decimal("1.50"), ["3/2"], ["15"]),
    ('["12"]', ["12", "12.0"], ["1, 2"]),
    (r'["\\frac{1}{4}"]', ["0.25"], ["4"]),
    ("['0.5', '1/2']", ["0.50"], ["2"]),
    (["3", "4"], ["4, 3"], ["3"]),
    ("[12]", ["12"], ["13"]),
    ("(3,8)", ["(a, b) = (3, 8)", "x=3, y=8", "y=8, x=3"], ["y=3, x=8", "(a,b)=(8,3)"]),
    ("p=3, q=8", ["3, 8", "(3,8)", "q=8, p=3", "(q,p)=(8,3)"], ["8, 3", "(8,3)", "3"]),
    ("y=3, x=8", ["(8,3)"], ["(3,8)"]),
    ("1.0000000000000001", [], ["1"]),
    ("5 kg", ["5"], ["5 lbs"]),
    ("x_1=3, x_2=8", ["8, 3"], ["3"]),
    ("9", ["AB = 9", r"m\angle C = 9^\circ", r"\text{Total cost} = 9", "g''(t)=9", "|AB|=9"], ["a+b=9"]),
    ("xy=1", ["xy-1=0"], ["1"]),
    ("4", [r"4\,\mathrm{kg\,m^{-3}}", r"4\text{ m}/\text{s}^2", r"4\ \mu\text{F}", "4°F", "4千克", "₹4"], []),
    ("4", [r"4 \text{ times a day}", r"4\text{ sixth graders}"], [r"4\text{ times the area}", r"4\text{k}"]),
    ("4", [], [r"4\text{ hundredths}", r"4\text{ sixteenths}", "4 billions", "4万", r"4\text{ Millionen}"]),
    ("4", ["4 m"], [r"4\text{ tens}", r"4\text{ over two}", r"4\text{ quadrillion}"]),
    ("1.5e-3 m", ["0.0015", r"0.0015\text{ m}"], [r"0.0015\text{ km}", "0.0015 s"]),
    ("t=1e-3", ["0.001"], ["0.01"]),
    ("0.04", [r"4\text{ hundredths}"], ["4"]),
    ("400000", ["4 hundred thousand", "40万", "4 lakh"], ["4 hundred"]),
    (r"15\text{ m}", ["15", "15 meters"], [r"15\text{ cm}", "15 miles"]),
    ("[0,2)", [r"\{t \in \mathbb{R} : 0 \le t < 2\}"], [r"\{t \mid 0<t<2\}"]),
    (r"x \neq \frac12", ["x≠0.5"], ["x=0.5", r"x\ne 2"]),
    (r"\varnothing", ["∅", r"\{\}"], ["0"]),
    (r"\begin{bmatrix}1\\2\end{bmatrix}", [r"\left(\begin{array}{c}1\\2\end{array}\right)"], ["(2,1)"]),
    ("e^3", [r"\exp(3)", "exp(3)"], ["exp(2)"]),
    ("16", [r"\text{(A) }16"], [r"\text{(A) }17"]),
]


@pytest.mark.parametrize(("key", "right", "wrong"), KEYS, ids=[str(case[0]) for case in KEYS])
def test_a_key_pays_its_value(key, right, wrong):
    paid = [answer for answer in right + wrong if math_correct(completion=rf"\boxed{{{answer}}}", gold=key)]

    assert paid == right
    assert earnable(str(key))


@pytest.mark.parametrize(
    ("completion", "right"),
    [
        ("最终答案\uff1a8个\uff0c因为4+4=8\u3002", True),
        ("答案是8或9", False),
        ("答案是8万", False),
        ("Réponse : 8", True),
        ("Die Antwort lautet 8.", True),
        ('{"why": "4 and 4", "answer": 8, "sure": 1}', True),
        ("Answer: 8\nHad there been five, the answer would be 10.", True),
        ("Answer: 8\nNo, the answer is 10.", False),
        ("\\boxed{8}. I had misread it, so the correct answer is 10.", False),
        ("Answer: 10\nBut if I add them again, the final answer is 8.", True),
        ("If each has 4, the answer is 8.", True),
        ("Answer: 8 tenths", False),
        ("Answer: It is 8 times the width.", False),
    ],
)
def test_statements(completion, right):
    assert math_correct(completion=completion, gold="8") is right


@pytest.mark.parametrize(
    ("completion", "label"),
    [
        ("故选C\u3002", "C"),
        ("答案\uff1aB或C", None),
        ("Respuesta: C", "C"),
        ('```json\n{"answer": "C", "rejected": "A"}\n```', "C"),
        ("\\boxed{C}\nIf it were red, the correct answer is B.", "C"),
    ],
)
def test_choices(completion, label):
    assert check_choice(completion=completion, gold="A", choices=["Iron", "Copper", "Zinc"]).answer == label


def test_a_key_that_only_its_copy_would_earn_is_found_out():
    copied = ["She has 7 apples left in all", "7 (seven)", "1/0", "#DIV/0!", "N/A", "{'value': 7}"]

    assert [key for key in copied if earnable(key)] == []
    assert all(map(earnable, ["Paris", "New York City", "4:30", "H2O", r"\pi", "a+b"]))


@pytest.mark.long
def test_every_real_key_can_be_earned(samples):
    keys = [row["answer"] for row in read_lines(samples / "math/math500_test.jsonl")]

    assert [key for key in keys if not earnable(key)] == []
