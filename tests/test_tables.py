"""Faults of YAML itself, which no schema can see."""

import pytest
import yaml
from support import ROOT

TABLES = sorted([*ROOT.glob("hpctorch/data/**/*.yaml"), *ROOT.glob("sites/**/*.yaml")])
# A value with so many words is a sentence, and a sentence is never followed by a comment after only one space.
WORDS_OF_A_SENTENCE = 4


def list_cut_values(text):
    """List the unquoted values that end at a ` #` which was meant as a part of them."""
    cut = []
    for token in yaml.scan(text):
        if not isinstance(token, yaml.ScalarToken) or not token.plain:
            continue
        rest = text[token.end_mark.index :].partition("\n")[0]
        comment = rest.lstrip()
        if not comment.startswith("#"):
            continue
        is_inside_word = comment[1:2].strip() != ""
        is_inside_sentence = rest.startswith(" #") and len(token.value.split()) >= WORDS_OF_A_SENTENCE
        if is_inside_word or is_inside_sentence:
            cut.append(f"line {token.end_mark.line + 1}: {token.value}")
    return cut


@pytest.mark.parametrize("path", TABLES, ids=lambda path: str(path.relative_to(ROOT)))
def test_no_value_loses_its_end_to_a_comment(path):
    assert list_cut_values(path.read_text()) == []


@pytest.mark.parametrize(
    ("text", "is_cut"),
    [
        ("fix: Edit the #SBATCH lines.", True),
        ("- see #12", True),
        ("fix: Remove the line with # in front.", True),
        ("fix: Edit the `#SBATCH` lines.", False),
        ("fix: 'Edit the #SBATCH lines.'", False),
        ("mem: 0 # all of the node's", False),
    ],
)
def test_a_cut_value_is_told_from_a_comment(text, is_cut):
    assert bool(list_cut_values(text)) == is_cut
