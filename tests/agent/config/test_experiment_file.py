"""Experiment files as people save and mistype them, and the manual's account of their keys."""

import re
import tomllib

import pytest

from fedbandit_agent.config.site_file import SiteSettings, blaming, load_experiment, read_site_file
from fedbandit_agent.feeds import FEEDS
from fedbandit_agent.sources import SOURCES
from fedbandit_protocol.errors import InputError
from fedbandit_protocol.experiment.limits import MAX_SPEC_BYTES
from fedbandit_protocol.experiment.sections import AgentSpec, MetricSpec, PrivacySpec, RewardSpec, SyncSpec, VerdictSpec
from fedbandit_protocol.experiment.spec import Spec
from tests.support.needs import ROOT

CLEAN = """name = "café"
arms = ["a", 2]
agents = 2
horizon = 10

[policy]
name = "feducb-ue"

[reward]
kind = "real"
sigma = 0.5

[source]
kind = "gaussian"
means = [1, 2]

[[feeds]]
kind = "jsonl"
path = "a.jsonl"

[[feeds]]
kind = "jsonl"
path = "b.jsonl"
"""


def load(folder, content):
    (folder / "e.toml").write_bytes(content.encode() if isinstance(content, str) else content)
    return load_experiment(folder / "e.toml")


def test_what_is_left_out_is_filled_in(tmp_path):
    experiment = load(tmp_path, CLEAN)
    spec = experiment.spec
    assert (spec.arms, spec.objective, spec.sync.mode, spec.sync.every) == (["a", "2"], "sites", "lockstep", 10)
    assert experiment.playable().kind == "gaussian"
    assert not {"source", "feeds", "min_batch"} & spec.document().keys()


@pytest.mark.parametrize(
    "content", ["\ufeff" + CLEAN, CLEAN.replace("\n", "\r\n"), CLEAN.replace("\n", "\r"), CLEAN.replace("\n", " \n\t")]
)
def test_a_habit_changes_nothing(tmp_path, content):
    assert load(tmp_path, content).spec == load(tmp_path, CLEAN).spec


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("horizon", "horizont", "line 4: unknown key 'horizont'; did you mean 'horizon'?"),
        ("[reward]", "[Reward]", "line 9: unknown key 'Reward'; did you mean 'reward'?"),
        ("sigma", "sigmaa", "line 11: reward: unknown key 'sigmaa'; did you mean 'sigma'?"),
        ('"real"', '"Real"', "line 10: reward.kind: Input should be 'real' or 'binary'"),
        ('"gaussian"', '"gauss"', "line 14: source: unknown kind 'gauss'; did you mean 'gaussian'?"),
        ('"b.jsonl"', "5", "line 23: feeds[1].path: Input should be a valid string"),
        ('path = "b.jsonl"', "", "line 21: feeds[1]: the key 'path' is missing"),
        ('name = "café"', "", "e.toml: the key 'name' is missing"),
        ('"café"', '""', "line 1: name: a name takes"),
        ("0.5", "nan", "line 11: reward.sigma: Input should be a finite number"),
        ("= 10", "= -10", "line 4: horizon: Input should be greater than or equal to 1"),
        ("agents = 2", "agents = 9_000_000_000", "line 3: agents: an experiment takes 1 to 200,000 agents"),
        ("[1, 2]", "[1, 2, 3]", "line 15: source.means: a row has 3 entries"),
        ("0.5", "0,5", "line 11, column 10); a number has a decimal point"),
        ('"real"', "“real”", "line 10, column 8); there is a left double quotation mark there"),
        ('"real"', "real", "line 10, column 8); text needs quotation marks"),
        ("a.jsonl", "C:\\data\\a.jsonl", "write a path with /"),
        ("= 10", "= " + "[" * 5000, "nested too deeply"),
        ("= 10", "= " + "9" * 5000, "cannot be read"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named_with_its_line(tmp_path, old, new, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(tmp_path, CLEAN.replace(old, new))


@pytest.mark.parametrize(
    ("key", "line"),
    [
        (("policy", "name"), 3),
        (("sync", "every"), 4),
        (("agents", 1, "gap"), 5),
        (("feeds", 1, "fields", "id"), 13),
        (("feeds", 1, "path"), 11),
        (("source", "kind"), None),
        ("id", 13),
        ("path", 10),
        ("kind", None),
        ("name", None),
    ],
)
def test_a_line_comes_from_the_errors_location_and_not_from_its_words(key, line):
    text = """name = "x"
        # [policy]
        policy.name = "y"
        sync = { every = 0 }
        "agents" = [
            "a", { name = "b", gap = 0 },
        ]

        [[feeds]]
        path = "a"
        [[ feeds ]]  # the second
        [feeds.fields]
        id = 3
    """
    error = InputError("feeds[0].path: the key 'name' is missing", key)
    assert error.key == (key if isinstance(key, str) else key[-1])
    with pytest.raises(InputError, match=f"^e.toml{f', line {line}' if line else ''}: "), blaming("e.toml", text):
        raise error


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_with_its_line(tmp_path, encoding):
    with pytest.raises(InputError, match="line 1: this is not UTF-8"):
        load(tmp_path, CLEAN.encode(encoding))


def test_an_absent_or_oversized_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        read_site_file(tmp_path / "e.toml")
    with pytest.raises(InputError, match="larger than the limit"):
        load(tmp_path, b"#" * (MAX_SPEC_BYTES + 1))


def test_a_sites_file_needs_only_its_name_but_playing_needs_more(tmp_path):
    with pytest.raises(InputError, match=re.escape("needs [source] and `agents` and `horizon`")):
        load(tmp_path, 'name = "x"\narms = 2').playable()
    (tmp_path / "e.toml").write_text('name = "x"\nmin_batch = 5')
    assert read_site_file(tmp_path / "e.toml").site.min_batch == 5


@pytest.mark.parametrize(
    ("page", "models"),
    [
        (
            "experiment-file",
            [Spec, AgentSpec, SyncSpec, RewardSpec, VerdictSpec, MetricSpec, PrivacySpec, SiteSettings],
        ),
        ("sources", SOURCES.values()),
        ("feeds", FEEDS.values()),
        *((page, []) for page in ("visitors", "verdict", "algorithms")),
    ],
)
def test_the_manual_has_every_key_and_its_examples_are_valid(tmp_path, page, models):
    text = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
    assert not {key for model in models for key in model.model_fields if not re.search(rf"`\[*{key}\]*`", text)}
    for example in re.findall(r"(?s)```toml\n(.*?)```", text):
        (tmp_path / "e.toml").write_text('name = "x"\n' * ("name" not in tomllib.loads(example)) + example)
        (load_experiment if "arms" in tomllib.loads(example) else read_site_file)(tmp_path / "e.toml")
