"""The chart against a real API server. Nothing there runs pods, so the tests start the servers."""

import base64
import json
import re
import shutil
import ssl
from contextlib import ExitStack
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from conftest import BIN, CHART, SAMPLE, eventually, free_address, run, running

IMAGE = ["--set", "image=registry.example/qlinear:0.1.0"]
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


class Cluster:
    def __init__(self, address, certificate, kubeconfig):
        self.address, self.kubeconfig = address, kubeconfig
        self.tls = ssl.create_default_context(cafile=certificate)

    def call(self, path, body=None):
        headers = {"Authorization": "Bearer admin", "Content-Type": "application/json"}
        request = Request(
            f"https://{self.address}{path}", body and json.dumps(body).encode(), headers
        )
        return json.load(urlopen(request, context=self.tls))

    def install(self, name, *flags):
        """In a namespace of that name, which enforces the restricted profile. Returns the pods."""
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.call("/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        self.helm("install", name, *flags)
        deployments = self.call(f"/apis/apps/v1/namespaces/{name}/deployments")["items"]
        return [deployment["spec"]["template"]["spec"] for deployment in deployments]

    def helm(self, verb, name, *flags):
        return run(
            "helm", verb, name, CHART, "--namespace", name, "--kubeconfig", self.kubeconfig, *flags
        )

    def secret(self, namespace, name):
        data = self.call(f"/api/v1/namespaces/{namespace}/secrets/{name}")["data"]
        return {key: base64.b64decode(value) for key, value in data.items()}


def make_identity(folder):
    folder.mkdir(parents=True, exist_ok=True)
    certificate, key = folder / "tls.crt", folder / "tls.key"
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    run(
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        *subject,
        "-out",
        certificate,
        "-keyout",
        key,
    )
    return certificate, key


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
    folder = tmp_path_factory.mktemp("cluster")
    certificate, key = make_identity(folder)
    etcd, address = f"http://{free_address()}", free_address()
    (folder / "tokens").write_text("admin,admin,1,system:masters\n")
    kubeconfig = {
        "clusters": [
            {
                "name": "test",
                "cluster": {
                    "server": f"https://{address}",
                    "certificate-authority": str(certificate),
                },
            }
        ],
        "users": [{"name": "test", "user": {"token": "admin"}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
    api_flags = {
        "etcd-servers": etcd,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "secure-port": address.split(":")[1],
        "tls-cert-file": certificate,
        "tls-private-key-file": key,
        "token-auth-file": folder / "tokens",
        "service-account-key-file": key,
        "service-account-signing-key-file": key,
        "service-account-issuer": "https://test.invalid",
        "disable-admission-plugins": "ServiceAccount,RuntimeClass",
    }
    with (
        running(
            "etcd",
            f"--data-dir={folder}/etcd",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls=http://{free_address()}",
        ),
        running("kube-apiserver", *(f"--{flag}={value}" for flag, value in api_flags.items())),
    ):
        started = Cluster(address, certificate, folder / "kubeconfig")
        eventually(lambda: started.call("/api/v1/namespaces/default"))
        define_operator_kinds(started)
        yield started


@pytest.mark.parametrize("profile", PROFILES)
def test_each_profile_is_accepted_as_restricted(cluster, profile):
    pods = cluster.install(profile, *PROFILES[profile])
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


def test_the_token_and_the_certificate_survive_an_upgrade(cluster, tmp_path):
    def secrets():
        return cluster.secret("kept", "kept-token") | cluster.secret("kept", "kept-server-tls")

    cluster.install("kept", *VOLUME)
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
    pods = cluster.install(name, *CPU, f"--set=shards=2,model.layers=proj$,{values}")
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
