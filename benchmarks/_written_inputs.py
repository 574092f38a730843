"""Clean test sentences, rewritten as people write, and what should become of each kind."""

import collections
import random
import re

import sacrebleu

HAN = "[\u4e00-\u9fff]"
CONTENT_WORD = re.compile(rf"(?<= )[a-z]{{4,}}\b(?![-'])|(?<=.){HAN}{{2}}")
NUMBER = re.compile(r"(?i)\b(?:two|three|four|five|six|ten)\b|[0-9]+|[两兩三四五六七八九十]+")
PERSON = re.compile(r"\b(?:Tom|Mary|[Aa] (?:man|woman|boy|girl))\b|[汤湯]姆|玛丽|瑪麗")
NAMES = [
    "Okonkwo",
    "Ingrid",
    "Priya",
    "Zbigniew",
    "Siobhan",
    "Haruki",
    "Fatima",
    "Lorenzo",
    "Thandiwe",
    "Björn",
]
SPANS = {
    "placeholders": ["%s", "%d", "%1$s", "%(user)s", "{name}", "{0}", "{{count}}", "$USER", "${x}"],
    "URLs and addresses": ["https://example.org/a?b=1", "www.example.com", "ann.lee@example.org"],
}
TAGS = [("<b>", "</b>"), ('<a href="/a b">', "</a>"), ("<i><u>", "</u></i>"), ("<1>", "</1>")]
EMOJI = ["😀", "👍🏽", "👩‍💻", "❤️", "🇩🇪"]
WORDLESS = ["42", "...", "3.14", "—", "12:30", "?!", "100%", "(1)", "😀", "{0}", "2024-05-17"]
OTHER_QUOTES = str.maketrans({"'": "’", "’": "'", "“": '"', "”": '"'})


def figures(translate, pairs, training):
    """Each row's name and figure. Rows that the languages do not allow are left out."""
    sources, references = map(list, zip(*pairs, strict=True))
    plain, lottery = translate(sources), random.Random(0)
    chinese = [bool(re.search(HAN, "".join(side))) for side in (sources, references)]

    def bleu(texts, wanted=references, **options):
        metric = sacrebleu.BLEU(tokenize="zh" if chinese[1] else "13a", **options)
        return metric.corpus_score(texts, [wanted]).score

    yield "plain, BLEU", bleu(plain)
    yield from _paragraphs(translate, bleu, sources, references, chinese)
    hidden = translate(_with_invisibles(text, lottery) for text in sources)
    yield "invisible characters, % same answer", _percent(map(str.__eq__, hidden, plain))

    quoted = [at for at, text in enumerate(sources) if _requoted(text) != text]
    wanted, others = [references[at] for at in quoted], [_requoted(sources[at]) for at in quoted]
    lost = bleu([plain[at] for at in quoted], wanted) - bleu(translate(others), wanted)
    yield "other quotes and apostrophes, BLEU lost", lost

    if not chinese[0]:
        capitals, titles = translate(map(str.upper, sources)), translate(map(_titled, sources))
        for name, texts in (("CAPITALS", capitals), ("Title Case", titles)):
            lost = bleu(plain, lowercase=True) - bleu(texts, lowercase=True)
            yield f"{name}, case-blind BLEU lost", lost
        if not chinese[1]:
            yield "CAPITALS, % in capitals", _percent(text == text.upper() for text in capitals)

    yield from _kept(translate, sources, lottery)
    yield from _tagged(translate, sources, plain, lottery)
    yield "no word, % unchanged", _percent(map(str.__eq__, translate(WORDLESS), WORDLESS))
    words = collections.Counter(CONTENT_WORD.findall(" ".join(source for source, _ in training)))
    answers = translate(word for word, _ in words.most_common(1000))
    repeated = re.compile(rf"(?i)\b(\w+) \1\b|({HAN}{{2,}})\2|({HAN})\3\3")
    yield "one word, % repeated", _percent(map(repeated.search, answers))


def _paragraphs(translate, bleu, sources, references, chinese):
    def joined(texts, size, between):
        return [between.join(texts[at : at + size]) for at in range(0, len(texts), size)]

    stop = "。" if chinese[0] else "."  # a caption may lack one, but a sentence in a paragraph not
    sources = [x if re.search(r"[.!?。！？][\"”]?$", x) else x + stop for x in sources]
    plain = translate(sources)
    gaps = ["" if unspaced else " " for unspaced in chinese]
    for size in (2, 3, 10):
        wanted, singly = (joined(texts, size, gaps[1]) for texts in (references, plain))
        together = translate(joined(sources, size, gaps[0]))
        yield f"{size} sentences, BLEU lost", bleu(singly, wanted) - bleu(together, wanted)
    lines, singly = translate(joined(sources, 3, "\n\n  ")), joined(plain, 3, "\n\n  ")
    yield "3 lines, % as singly with their breaks", _percent(map(str.__eq__, lines, singly))


def _kept(translate, sources, lottery):
    numbers = ["58", "137", "2019", "4,500", "3.75", "26", "901", "12"]
    kinds = {name: (CONTENT_WORD, spans) for name, spans in SPANS.items()}
    kinds |= {"emoji": (re.compile(r"$|(?<=[,，])"), [" " + x for x in EMOJI])}
    kinds |= {"numbers": (NUMBER, numbers), "unseen names": (PERSON, NAMES)}
    for name, (where, spans) in kinds.items():
        cases = [(text, lottery.choice(spans)) for text in sources if where.search(text)]
        found = translate(_replace(text, where, span, lottery) for text, span in cases)
        once = (text.count(span.strip()) == 1 for text, (_, span) in zip(found, cases, strict=True))
        yield f"{name}, % kept exactly once", _percent(once)


def _tagged(translate, sources, plain, lottery):
    cases = [(at, lottery.choice(TAGS)) for at, x in enumerate(sources) if CONTENT_WORD.search(x)]
    found = translate(_replace(sources[at], CONTENT_WORD, "\0".join(x), lottery) for at, x in cases)
    nested, same = [], []
    for text, (at, tags) in zip(found, cases, strict=True):
        nested.append(re.fullmatch("[^<]*{}[^<]*{}[^<]*".format(*tags), text))
        same.append(re.sub("<[^>]*>", "", text) == plain[at])
    yield "tags, % once and well nested", _percent(nested)
    yield "tags, % same words as without", _percent(same)


def _replace(text, where, span, lottery):
    """In `span`, a null stands for what is replaced."""
    found = lottery.choice(list(where.finditer(text)))
    return text[: found.start()] + span.replace("\0", found[0]) + text[found.end() :]


def _with_invisibles(text, lottery):
    marks = (lottery.choice("\xad\u200b\u200e") * (lottery.random() < 0.1) for _ in text)
    return "\u200e" + "".join(map(str.__add__, text, marks))


def _requoted(text):
    if '"' in text:
        return re.sub('"([^"]*)"', r"“\1”", text).replace("'", "’")
    return text.translate(OTHER_QUOTES)


def _titled(text):
    return re.sub(r"(?<![\w'])[a-z]", lambda found: found[0].upper(), text)


def _percent(flags):
    flags = list(map(bool, flags))
    return 100 * sum(flags) / len(flags)
