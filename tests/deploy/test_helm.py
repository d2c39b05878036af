import json
import ssl
import subprocess
from contextlib import ExitStack

import httpx
import pytest
import trustme
import yaml

from tests.deploy.containers import DEPLOY, running
from tests.support.needs import program
from tests.support.receivers import receiving
from tests.support.servers import eventually, free_port, listening

pytestmark = pytest.mark.slow

EXPERIMENT = 'name = "buttons"\narms = ["red", "{{ .Values }}", "a: \\"b\\""]\n'
SERVER = {"image": {"name": "fedbandit:0.3.0"}, "server": {"adminTokenSecret": "admin"}}
AGENTS = {"replicas": 2, "tokenSecret": "enrolment", "listenTokenSecret": "listen"}
WHOLE = SERVER | {
    "experiment": EXPERIMENT,
    "server": {"adminTokenSecret": "admin", "databaseSecret": "db", "replicas": 3, "tlsSecret": "tls"},
    "agents": AGENTS | {"caSecret": "ca", "storage": {"className": "fast"}, "env": {"FEDBANDIT_QUIET": True}},
}
REMOTE = SERVER | {
    "experiment": EXPERIMENT,
    "server": {"enabled": False},
    "agents": AGENTS | {"server": "https://bandits.example.com", "listen": False},
}


def render(values):
    command = [program("helm"), "template", "fedbandit", DEPLOY / "helm", "--values", "-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def validate(text, path):
    path.write_text(text)
    return subprocess.run([program("kubernetes-validate"), "--strict", path], capture_output=True, text=True)


def test_the_chart_passes_strict_validation_which_notices_a_misspelt_field(tmp_path):
    rendered = [render(values) for values in (SERVER, WHOLE, REMOTE)]
    assert [done.stderr for done in rendered] == ["", "", ""]
    text = "".join(done.stdout for done in rendered)
    done = validate(text, tmp_path / "good.yaml")
    assert done.returncode == 0 and done.stdout.count(" passed for ") == text.count("\nkind: ") == 14, done.stdout
    assert validate(rendered[0].stdout.replace("livenessProbe", "livenesProbe"), tmp_path / "bad.yaml").returncode


@pytest.mark.parametrize(
    ("values", "cure"),
    [
        (SERVER | {"server": {}}, "server.adminTokenSecret"),
        (SERVER | {"server": {"adminTokenSecret": "admin", "replicas": 2}}, "server.databaseSecret"),
        (WHOLE | {"agents": AGENTS | {"listenTokenSecret": ""}}, "agents.listenTokenSecret"),
        (REMOTE | {"agents": AGENTS}, "agents.server"),
    ],
)
def test_an_unsafe_or_incomplete_release_is_refused(values, cure):
    done = render(values)
    assert done.returncode != 0 and cure in done.stderr


def test_the_pods_run_enrol_pass_their_probes_and_keep_their_state(tmp_path):
    rendered = render(WHOLE | {"server": WHOLE["server"] | {"webhookSecret": "hook"}}).stdout
    objects = {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(rendered)}
    authority, port, sidecar_port = trustme.CA(), free_port(), free_port()
    certificate = authority.issue_cert("127.0.0.1")
    contents = {
        "fedbandit-experiment": objects["ConfigMap", "fedbandit-experiment"]["data"],
        "admin": {"token": "admin\n"},
        "listen": {"token": "listen\n"},
        "db": {"url": f"sqlite:///{tmp_path / 'shared.db'}\n"},
        "ca": {"ca.crt": authority.cert_pem.bytes().decode()},
        "tls": {
            "tls.crt": certificate.cert_chain_pems[0].bytes().decode(),
            "tls.key": certificate.private_key_pem.bytes().decode(),
        },
    }
    trust = ssl.create_default_context(cadata=contents["ca"]["ca.crt"])

    def start(stack, workload, local_port):
        pod, name = objects[workload]["spec"]["template"]["spec"], f"{workload[1]}-0"
        [container], volumes = pod["containers"], {volume["name"]: volume for volume in pod["volumes"]}
        places = {"fedbandit-server:8000": f"127.0.0.1:{port}", ":8100": f":{sidecar_port}"}
        for mount in container["volumeMounts"]:
            folder = places[mount["mountPath"]] = tmp_path / f"{name}-{mount['name']}"
            folder.mkdir(exist_ok=True)
            volume = volumes.get(mount["name"], {})
            if source := volume.get("secret", {}).get("secretName") or volume.get("configMap", {}).get("name"):
                for key, text in contents[source].items():
                    (folder / key).write_text(text)
        env = {each["name"]: each.get("value", name) for each in container["env"]} | {"FEDBANDIT_PORT": str(port)}
        process = stack.enter_context(running(["fedbandit", *container["args"]], env, places))
        eventually(lambda: listening(local_port) or process.poll() is not None)
        for probe in (container[key]["httpGet"] for key in container if key.endswith("Probe")):
            http.get(f"{probe['scheme']}://127.0.0.1:{local_port}{probe['path']}").raise_for_status()
        return process

    def post(url, token, body):
        return http.post(url, headers={"authorization": f"Bearer {token}"}, json=body).raise_for_status().json()

    experiment, sidecar = f"https://127.0.0.1:{port}/v1/experiments/buttons", f"http://127.0.0.1:{sidecar_port}/v1"
    with httpx.Client(verify=trust, trust_env=False, timeout=60) as http, ExitStack() as stack:
        receiver = stack.enter_context(receiving())
        contents["hook"] = {"url": receiver.url + "\n", "secret": "c2VjcmV0\n"}
        start(stack, ("Deployment", "fedbandit-server"), port)
        contents["enrolment"] = {"token": post(f"{experiment}/tokens", "admin", {"role": "enrol"})["token"]}
        with ExitStack() as first_life:
            start(first_life, ("StatefulSet", "fedbandit-agent"), sidecar_port)
            decision = post(f"{sidecar}/decisions", "listen", {})
        agent = start(stack, ("StatefulSet", "fedbandit-agent"), sidecar_port)
        assert post(f"{sidecar}/rewards", "listen", {"id": decision["id"], "value": 2}) == {"status": "accepted"}
        agent.terminate()
        assert agent.wait(60) == 0
        status = http.get(experiment, headers={"authorization": "Bearer admin"}).json()
        post(f"{experiment}/revisions", "admin", {"pause_arms": ["red"]})
        eventually(receiver.events)
    assert status["spec"]["arms"] == ["red", "{{ .Values }}", 'a: "b"'] and status["leader"] == decision["arm"]
    assert [(agent["name"], agent["site"]) for agent in status["agents"]] == [("fedbandit-agent-0", "fedbandit")]
    assert (tmp_path / "shared.db").exists()


def test_scaling_down_drains_the_agents_that_go(tmp_path):
    """The hook's script runs with stand-ins for the cluster's names and for the command."""
    jobs = {
        each["metadata"]["name"]: each for each in yaml.safe_load_all(render(WHOLE).stdout) if each["kind"] == "Job"
    }
    (tmp_path / "getent").write_text('#!/bin/sh\ncase "$2" in *-[0135].*) ;; *) exit 2 ;; esac')
    (tmp_path / "fedbandit").write_text('#!/bin/sh\necho "$@"')
    for name in ("getent", "fedbandit"):
        (tmp_path / name).chmod(0o755)
    for hook, numbers in (("pre-upgrade", "35"), ("pre-delete", "0135")):
        [container] = jobs[f"fedbandit-drain-{hook}"]["spec"]["template"]["spec"]["containers"]
        done = subprocess.check_output(
            [*container["command"], *container["args"]], env={"PATH": f"{tmp_path}:/usr/bin:/bin"}
        )
        assert sorted(done.decode().splitlines()) == [
            f"drain http://fedbandit-agent-{n}.fedbandit-agent:8100 --wait 240" for n in numbers
        ]


@pytest.mark.parametrize(("small", "used"), [("small:1", "small:1"), ("", "full:1")])
def test_agents_and_their_drains_run_the_agents_image_if_one_is_named(small, used):
    objects = yaml.safe_load_all(render(WHOLE | {"image": {"name": "full:1", "agentName": small}}).stdout)
    pods = [each["spec"]["template"]["spec"] for each in objects if "template" in each.get("spec", {})]
    images = {container["name"]: container["image"] for pod in pods for container in pod["containers"]}
    assert images == {"server": "full:1", "agent": used, "drain": used}


def test_agents_that_pull_stay_at_their_horizon():
    [agents] = [each for each in yaml.safe_load_all(render(REMOTE).stdout) if each["kind"] == "StatefulSet"]
    assert {"name": "FEDBANDIT_STAY", "value": "true"} in agents["spec"]["template"]["spec"]["containers"][0]["env"]


def test_an_upgrade_stops_all_replicas_and_every_way_down_drains_with_resources():
    values = WHOLE | {"server": WHOLE["server"] | {"env": {"FEDBANDIT_SYNC_BURST": 1_000_000, "A": "text"}}}
    objects = list(yaml.safe_load_all(render(values).stdout))
    [server], jobs = ([each for each in objects if each["kind"] == kind] for kind in ("Deployment", "Job"))
    env = {each["name"]: each["value"] for each in server["spec"]["template"]["spec"]["containers"][0]["env"]}
    assert server["spec"]["strategy"] == {"type": "Recreate"} and (env["FEDBANDIT_SYNC_BURST"], env["A"]) == (
        "1000000",
        "text",
    )
    assert {job["metadata"]["annotations"]["helm.sh/hook"] for job in jobs} == {
        "pre-upgrade",
        "pre-rollback",
        "pre-delete",
    }
    assert all(job["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"] for job in jobs)
