"""The chart against a real API server. Nothing there runs pods, so the tests start the servers."""

import re
import shutil
from contextlib import ExitStack
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest
import yaml
from control_plane import control_plane, make_identity
from processes import BIN, CHART, SAMPLE, eventually, free_address, run, running

IMAGE = ["--set", "image=registry.example/qlinear:0.2.0"]
VOLUME = [*IMAGE, "--set", "model.volume.persistentVolumeClaim.claimName=weights"]
CPU = [*VOLUME, "--values", CHART / "values-cpu.yaml"]
PROFILES = {
    "gpu": VOLUME,
    "cpu": CPU,
    "download": [
        *IMAGE,
        "--set",
        "model.huggingFace.repository=owner/name,model.huggingFace.tokenSecret=hub",
    ],
    "everything": [
        *VOLUME,
        "--set=shards=3,replicas=2,tls.secret=tls,tls.requireClientCertificate=true,tokenSecret=mine",
        "--set=monitoring.serviceMonitor=true,monitoring.alerts=true,monitoring.dashboard=true",
        "--set=autoscaling.enabled=true,nodeSelector.gpu=h100,runtimeClassName=nvidia",
    ],
}


def install(cluster, name, *flags, **values):
    """Returns the pods."""
    cluster.add_namespace(name)
    cluster.helm("install", name, *flags, **values)
    deployments = cluster.call(f"/apis/apps/v1/namespaces/{name}/deployments")["items"]
    return [deployment["spec"]["template"]["spec"] for deployment in deployments]


def define_operator_kinds(cluster):
    """By name alone: the Prometheus Operator's own schemas are not checked."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    for kind in ("ServiceMonitor", "PrometheusRule"):
        group, plural = "monitoring.coreos.com", f"{kind.lower()}s"
        spec = {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        }
        definition = {"metadata": {"name": f"{plural}.{group}"}, "spec": spec}
        cluster.call("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
        eventually(lambda path=f"/apis/{group}/v1/{plural}": cluster.call(path))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    without = "ServiceAccount,RuntimeClass"
    with control_plane(
        tmp_path_factory.mktemp("cluster"), disable_admission_plugins=without
    ) as started:
        define_operator_kinds(started)
        yield started


@pytest.mark.parametrize("profile", PROFILES)
def test_each_profile_is_accepted_as_restricted(cluster, profile):
    pods = install(cluster, profile, *PROFILES[profile])
    assert len(pods) == (3 if profile == "everything" else 1)
    path, pod = (
        f"/api/v1/namespaces/{profile}/pods?dryRun=All",
        {"metadata": {"name": "a"}, "spec": pods[0]},
    )
    (server,) = cluster.call(path, pod)["spec"]["containers"]
    assert server["resources"]["limits"]["nvidia.com/gpu"] == ("0" if profile == "cpu" else "1")

    del pod["spec"]["securityContext"]
    with pytest.raises(HTTPError, match="403"):
        cluster.call(path, pod)


def test_what_operators_set_reaches_every_object(cluster):
    spread = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}
    mount = {"name": "more", "mountPath": "/more"}
    of_the_pod = {"serviceAccountName": "reader", "priorityClassName": "high"}
    of_the_server = {"env": [{"name": "A", "value": "b"}], "imagePullPolicy": "Never"}
    pods = install(
        cluster,
        "operated",
        *PROFILES["everything"],
        **of_the_pod,
        **of_the_server,
        labels={"team": "a", "app.kubernetes.io/name": "lost"},
        annotations={"owner": "b"},
        podLabels={"mesh": "on", "qlinear/shard": "lost"},
        podAnnotations={"inject": "yes"},
        podSecurityContext={"runAsUser": 1000, "fsGroup": None},
        securityContext={"readOnlyRootFilesystem": False},
        topologySpreadConstraints=[spread],
        extraVolumes=[{"name": "more", "emptyDir": {}}],
        extraVolumeMounts=[mount],
        sidecars=[{"name": "frontend", "image": "llama", "ports": [{"containerPort": 8080}]}],
    )
    for shard, pod in enumerate(pods):
        server, sidecar = pod["containers"]
        assert of_the_pod.items() <= pod.items()
        assert of_the_server.items() <= server.items()
        assert (pod["securityContext"]["runAsUser"], pod["securityContext"].get("fsGroup")) == (
            1000,
            None,
        )
        assert not server["securityContext"]["readOnlyRootFilesystem"]
        assert sidecar["securityContext"]["capabilities"] == {"drop": ["ALL"]}
        assert mount in server["volumeMounts"]
        (constraint,) = pod["topologySpreadConstraints"]
        assert constraint["labelSelector"]["matchLabels"]["qlinear/shard"] == str(shard)

    manifest = run(
        "helm", "get", "manifest", "operated", "-n", "operated", "--kubeconfig", cluster.kubeconfig
    )
    objects = [one for one in yaml.safe_load_all(manifest) if one]
    templates = [one["spec"]["template"] for one in objects if one["kind"] == "Deployment"]
    for metadata in (one["metadata"] for one in objects + templates):
        assert (metadata["labels"]["team"], metadata["annotations"]["owner"]) == ("a", "b")
        assert "lost" not in metadata["labels"].values()
    assert templates[0]["metadata"]["labels"]["mesh"] == "on"
    assert templates[0]["metadata"]["annotations"]["inject"] == "yes"
    (policy,) = (one for one in objects if one["kind"] == "NetworkPolicy")
    assert [port["port"] for port in policy["spec"]["ingress"][0]["ports"]] == [50051, 8080]


def test_no_port_is_open_to_every_namespace(cluster):
    install(cluster, "closed", *VOLUME)
    policy = cluster.call("/apis/networking.k8s.io/v1/namespaces/closed/networkpolicies/closed")
    for rule in policy["spec"]["ingress"]:
        assert rule["from"]
        assert all(peer.get("namespaceSelector") != {} for peer in rule["from"])


def test_the_token_and_the_certificate_survive_an_upgrade(cluster, tmp_path):
    def secrets():
        return cluster.secret("kept", "kept-token") | cluster.secret("kept", "kept-server-tls")

    install(cluster, "kept", *VOLUME)
    before = secrets()
    assert len(before["token"]) == 40
    cluster.helm("upgrade", "kept", *VOLUME, "--set", "replicas=2")
    assert secrets() == before

    cluster.helm("upgrade", "kept", *VOLUME, "--set", "shards=2")
    assert secrets()["token"] == before["token"]
    (tmp_path / "ca").write_bytes(before["ca.crt"])
    verify = ["openssl", "verify", "-CAfile", tmp_path / "ca", "-verify_hostname", "kept-1.kept"]
    assert "OK" in run(*verify, input=secrets()["tls.crt"].decode())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "image"),
        (IMAGE, "model.volume"),
        ([*VOLUME, "--set", "shard=2"], "shard"),
        ([*VOLUME, "--set", "model.quantize=int7"], "quantize"),
    ],
)
def test_wrong_values_are_refused(flags, message):
    with pytest.raises(RuntimeError, match=message):
        run("helm", "template", CHART, *flags)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("secure", "tls.enabled=true"),
        ("plaintext", "tls.enabled=false"),
        ("mutual", "tls.secret=tls,tls.requireClientCertificate=true"),
    ],
)
def test_the_rendered_arguments_start_real_shards(cluster, tmp_path, name, values):
    pods = install(cluster, name, *CPU, f"--set=shards=2,model.layers=proj$,{values}")
    shutil.copytree(SAMPLE, tmp_path / "weights")
    for volume in pods[0]["volumes"]:
        if volume["name"] == "token" or (volume["name"] == "tls" and name != "mutual"):
            (folder := tmp_path / "secrets" / volume["name"]).mkdir(parents=True)
            for file, contents in cluster.secret(name, volume["secret"]["secretName"]).items():
                (folder / file).write_bytes(contents)

    tls = tmp_path / "secrets/tls"
    call = [BIN / "qlinear", "--token-file", tmp_path / "secrets/token/token"]
    if name == "mutual":
        certificate, key = make_identity(tls)
        shutil.copy(certificate, tls / "ca.crt")
        call += ["--tls-cert", certificate, "--tls-key", key]
    if name != "plaintext":
        call += ["--tls-ca", tls / "ca.crt"]
    with ExitStack() as servers:
        for pod in pods:
            (container,) = pod["containers"]
            grpc, http = free_address(), free_address()
            arguments = [
                re.sub("=/(weights|secrets)", rf"={tmp_path}/\1", argument.replace("$$", "$"))
                .replace("0.0.0.0:50051", grpc)
                .replace("0.0.0.0:9400", http)
                for argument in container["args"]
            ]
            servers.enter_context(running(BIN / "qlinear-server", *arguments))
            for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
                eventually(
                    lambda url=f"http://{http}{container[probe]['httpGet']['path']}": urlopen(url)
                )
            call += ["--shard", grpc]
        assert "agrees" in run(*call, "verify")
