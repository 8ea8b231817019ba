import pytest

from rewards.cor.rating import DIMENSIONS, parse_ratings, tag, without_tags


def test_a_tag_is_written_as_the_paper_has_it_and_read_back():
    ratings = dict(zip(DIMENSIONS, (8, 7, 10, 0), strict=True))

    assert tag(ratings) == "[Self-Rating: Consistency=8/10, Completeness=7/10, Accuracy=10/10, Clarity=0/10]"
    assert parse_ratings(f"So it is 4. {tag(ratings)}") == ratings


def test_each_dimension_is_averaged_over_the_tags_that_rate_it():
    text = f"{tag({'accuracy': 9, 'clarity': 4})} and {tag({'accuracy': 6})} and {tag({'accuracy': 11})}"

    assert parse_ratings(text) == {"accuracy": 7.5, "clarity": 4}


@pytest.mark.parametrize(
    "value",
    [
        "11/10",
        "10.5/10",
        "-1/10",
        "100/10",
        "8/100",
        "4/5",
        "8,5/10",
        "7-8/10",
        "1e1",
        "8%",
        "nan",
        "X/10",
        "",
    ],
)
def test_a_value_that_is_not_from_0_to_10_is_no_rating(value):
    assert parse_ratings(f"[Self-Rating: Accuracy={value}, Clarity=3/10]") == {"clarity": 3}


@pytest.mark.parametrize(
    "text",
    [
        "[self-rating: accuracy = 7.5 / 10]",
        "[**Self Rating**: **Accuracy**: 7.5]",
        "[Self-Rating:\nAccuracy=7.5/10.]",
    ],
)
def test_case_spacing_and_emphasis_do_not_matter(text):
    assert parse_ratings(text) == {"accuracy": 7.5}
    assert without_tags(f"a{text}b") == "ab"


@pytest.mark.parametrize(
    "text", ["Accuracy=9/10", "[Self-Rating: Accuracy=9/10", "[0, 1] and [Accuracy=9/10]"]
)
def test_only_a_whole_tag_rates_or_is_removed(text):
    assert parse_ratings(text) == {}
    assert without_tags(text) == text
