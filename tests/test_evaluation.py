"""BLEU with the right tokenizer, BLEU by length, and the alignment error rate."""

import importlib.util
import itertools
import math
import tracemalloc

import pytest
import sacrebleu
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_attention.errors import InputError
from keras_attention.evaluation import _metrics, score_by_length, score_links, score_translations


@pytest.mark.parametrize(
    ("references", "tokenizer"),
    [
        (["Ein Hund läuft.", "Собака бежит.", "الكلب يركض"], "13a"),
        (["The word 北京 is the name of a city."], "13a"),
        (["2024-01-05", "!"], "13a"),
        (["我喜欢 Python 和 JavaScript。", "他們在學校。"], "zh"),
        (["日本人常常在句子的中间使用の这个字。"], "zh"),
        (["私は東京大学で日本語を勉強しています。"], "char"),
        (["나는 학교에 갑니다."], "char"),
        (["ฉันไปโรงเรียนทุกวัน"], "char"),
        (["ខ្ញុំទៅសាលារៀន"], "char"),
        (["ကျွန်တော်ကျောင်းသွားတယ်"], "char"),
    ],
)
def test_the_references_script_chooses_the_tokenizer(references, tokenizer):
    scores = score_translations(["other text"] * len(references), references)
    assert f"|tok:{tokenizer}|" in scores.bleu_signature


@pytest.mark.parametrize("reference", ["我们今天去学校了", "わたしはいきます"])
def test_unspaced_text_is_scored_by_characters(reference):
    """With the last of 8 characters wrong, 7/8, 6/7, 5/6 and 4/5 of the n-grams are right."""
    translation = reference[:-1] + "吧"
    assert score_translations([translation], [reference]).bleu == pytest.approx(100 * 0.5**0.25)
    assert score_translations([translation], [reference], tokenize="13a").bleu == 0


@pytest.mark.skipif(importlib.util.find_spec("MeCab") is not None, reason="MeCab is installed")
def test_a_tokenizer_that_is_not_installed_names_its_extra():
    with pytest.raises(InputError, match=r"sacrebleu\[ja\]"):
        score_translations(["はい"], ["はい"], tokenize="ja-mecab")


@pytest.mark.parametrize(
    ("translations", "references", "options", "cause"),
    [
        (["a"], ["a", "b"], {}, "equally many"),
        ([], [], {}, "at least one"),
        (["a", "b"], ["a", []], {}, "Sentence 2 has no reference"),
        ("ab", "ab", {}, "must be a list"),
        (["a"], ["a"], {"tokenize": "flores200"}, "must be one of"),
    ],
)
def test_what_cannot_be_scored_is_refused(translations, references, options, cause):
    with pytest.raises(InputError, match=cause):
        score_translations(translations, references, **options)


def test_each_length_is_scored_as_a_corpus_of_its_own():
    sources = ["a b c d e f g h i j", "a b c", "我们去学", "a", "w x  y z", ""]
    references = [f"the {n} dogs run in the green park ." for n in range(6)]
    translations = [" ".join(text.split()[n:]) for n, text in enumerate(references)]
    groups = score_by_length(sources, translations, references, width=3)
    members = {(1, 3): [1, 3, 5], (4, 6): [2, 4], (10, 12): [0]}
    assert list(groups) == list(members)
    for lengths, rows in members.items():
        part = [translations[at] for at in rows], [[references[at] for at in rows]]
        assert groups[lengths].sentences == len(rows)
        assert math.isclose(groups[lengths].bleu, sacrebleu.corpus_bleu(*part).score)
        assert math.isclose(groups[lengths].chrf, sacrebleu.corpus_chrf(*part).score)


def test_all_lengths_share_one_tokenizer():
    references = ["OK", "我们今天去学校了"]
    groups = score_by_length(["a", "a b c"], references, references, width=2)
    assert ["|tok:zh|" in scores.bleu_signature for scores in groups.values()] == [True, True]


def test_the_error_rate_sums_its_counts_over_the_corpus():
    links = [[(0, 0), (1, 1), (2, 2)], [(0, 0), (0, 0)]]
    sure = [{(0, 0), (2, 1)}, {(1, 1), (2, 2), (1, 0)}]
    possible = [{(1, 1)}, set()]
    scores = score_links(links, sure, possible)  # |A| = 4, |S| = 5, |A∩S| = 1, |A∩P| = 2
    assert (scores.aer, scores.precision, scores.recall) == pytest.approx((1 - 3 / 9, 2 / 4, 1 / 5))
    assert score_links(links, sure).aer == pytest.approx(1 - 2 / 9)
    assert score_links(sure, sure, possible).aer == 0
    assert score_links([[], []], sure).aer == 1


def test_exact_matches_and_token_error_count_edits_over_the_whole_corpus():
    references = ["k I t e n", "a b", "caf\u0065\u0301 noir", "我们今天"]
    translations = ["s I t I n g", "", " caf\u00e9  noir", "我们明天"]
    scores = score_translations(translations, references)
    assert (scores.exact_match, scores.token_error) == pytest.approx((25, 100 * (3 + 2 + 1) / 13))


SENTENCES = st.lists(st.sampled_from(["a", "dog", "dogs", "runs", ".", "犬", ""]), max_size=8).map(
    " ".join
)


@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(SENTENCES, SENTENCES, st.lists(SENTENCES, min_size=1, max_size=3)),
        min_size=1,
        max_size=7,
    ),
    st.sampled_from(["13a", "char", "none"]),
)
def test_chunks_and_several_references_give_exactly_what_sacrebleu_gives(rows, tokenize):
    def check(scores, rows):
        streams = list(itertools.zip_longest(*(row[2] for row in rows)))
        for name, metric in ("bleu", sacrebleu.BLEU(tokenize=tokenize)), ("chrf", sacrebleu.CHRF()):
            score = metric.corpus_score([row[1] for row in rows], streams).score
            assert getattr(scores, name) == score
            assert getattr(scores, f"{name}_signature") == metric.get_signature().format()

    sources, *texts = zip(*rows, strict=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_metrics, "_CHUNK", 2)
        check(score_translations(*texts, tokenize=tokenize), rows)
        groups = score_by_length(sources, *texts, width=3, tokenize=tokenize)
    for (shortest, longest), scores in groups.items():
        check(scores, [x for x in rows if shortest <= max(len(x[0].split()), 1) <= longest])


def test_exact_matches_and_token_error_go_by_the_nearest_reference():
    scores = score_translations(["a b c", "a b"], [["x y", "a b c"], ["w x y z", "a x", "q"]])
    assert (scores.exact_match, scores.token_error) == pytest.approx((50, 100 * 1 / (3 + 2)))


def test_scoring_holds_no_more_than_a_chunk(monkeypatch):
    def peak(count):
        texts = [f"{count + at} dogs run" + " and run" * 12 for at in range(count)]
        tracemalloc.start()
        try:
            score_translations(texts, texts)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    monkeypatch.setattr(_metrics, "_CHUNK", 20)
    peak(1)  # imports the tokenizer
    assert (peak(220) - peak(20)) / 200 < 550  # bytes a sentence: Python keeps some freed tuples
