import json
import re
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.deploy.containers import DEPLOY
from tests.support.commands import Sidecar, write_file
from tests.support.needs import program

pytestmark = pytest.mark.slow


def test_the_rules_are_valid_and_read_only_metrics_that_exist(shared_server, new_experiment, tmp_path):
    rules = DEPLOY / "alerts.yaml"
    subprocess.run([program("promtool"), "check", "rules", rules], check=True)
    file = write_file(tmp_path / "e.toml", name=new_experiment(), feeds=[{"kind": "jsonl", "path": "rewards.jsonl"}])
    with Sidecar(tmp_path, file, "--name", "a", "--server", shared_server.url) as sidecar:
        pages = [sidecar.http.get("/metrics").text, shared_server.http.get("/metrics").text]
    samples = [sample for page in pages for family in text_string_to_metric_families(page) for sample in family.samples]
    for name, label, values in re.findall(r'(fedbandit_\w+)(?:\{(\w+)=~?"(.*?)"\})?', rules.read_text()):
        shown = {sample.labels.get(label, "") for sample in samples if sample.name == name}
        assert shown >= set(values.split("|")), name
    for page in pages:
        subprocess.run([program("promtool"), "check", "metrics"], input=page, text=True, check=True)


def check_alerts(folder, series, firing):
    """`series` has a value for each minute, and `firing` the alerts' names by minute."""
    query = 'count by (alertname) (ALERTS{alertstate="firing"})'
    expected = {m: [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in names] for m, names in firing.items()}
    test = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [{"expr": query, "eval_time": f"{m}m", "exp_samples": e} for m, e in expected.items()],
    }
    (file := folder / "t.yaml").write_text(json.dumps({"rule_files": [str(DEPLOY / "alerts.yaml")], "tests": [test]}))
    subprocess.run([program("promtool"), "test", "rules", file], check=True)


def test_an_alert_fires_for_a_database_that_is_down_and_for_a_server_that_is_gone(tmp_path):
    firing = {4: [], 8: ["FedbanditDatabaseDown"], 14: ["FedbanditServerGone"]}
    check_alerts(tmp_path, {"fedbandit_database_up": "1x4 0x4 stale"}, firing)


@pytest.mark.parametrize(
    ("gauge", "alert"),
    [("failing_arms", "ArmFailing"), ("held_arms", "GuardrailHoldsArms"), ("losing_rewards", "RewardsLost")],
)
def test_an_alert_fires_for_trouble_in_an_experiment(gauge, alert, tmp_path):
    series = {"fedbandit_database_up": "1x20", f'fedbandit_{gauge}{{experiment="e"}}': "0x4 1x15"}
    check_alerts(tmp_path, series, {4: [], 18: [f"Fedbandit{alert}"]})
