"""A real API server, and a client for it."""

import base64
import json
import os
import ssl
from contextlib import contextmanager
from subprocess import STDOUT
from urllib.request import Request, urlopen

from processes import CHART, eventually, free_address, run, running


class Cluster:
    def __init__(self, address, folder):
        self.address, self.kubeconfig = address, folder / "kubeconfig"
        self.certificate, self.key = make_identity(folder)
        self.tls = ssl.create_default_context(cafile=self.certificate)
        os.environ["KUBECACHEDIR"] = str(folder / "cache")
        server = {"server": f"https://{address}", "certificate-authority": str(self.certificate)}
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": "admin"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.kubeconfig.write_text(json.dumps(config))

    def call(self, path, body=None):
        headers = {"Authorization": "Bearer admin", "Content-Type": "application/json"}
        request = Request(
            f"https://{self.address}{path}", body and json.dumps(body).encode(), headers
        )
        return json.load(urlopen(request, context=self.tls))

    def add_namespace(self, name):
        """It enforces the restricted profile."""
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.call("/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})

    def helm(self, verb, name, *flags, **values):
        """The release is in the namespace of its name."""
        place = ["--namespace", name, "--kubeconfig", self.kubeconfig]
        return run(
            "helm", verb, name, CHART, *place, *flags, "--values=-", input=json.dumps(values)
        )

    def kubectl(self, *arguments, **options):
        return run("kubectl", "--kubeconfig", self.kubeconfig, *arguments, **options)

    def secret(self, namespace, name):
        data = self.call(f"/api/v1/namespaces/{namespace}/secrets/{name}")["data"]
        return {key: base64.b64decode(value) for key, value in data.items()}


def make_identity(folder):
    folder.mkdir(parents=True, exist_ok=True)
    certificate, key = folder / "tls.crt", folder / "tls.key"
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-out", certificate, "-keyout", key]
    run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, *files)
    return certificate, key


def daemon(folder, program, **flags):
    """Runs it with a log in the folder. An underscore in a flag's name stands for a dash."""
    arguments = [f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items()]
    return running(program, *arguments, stdout=(folder / f"{program}.log").open("w"), stderr=STDOUT)


@contextmanager
def control_plane(folder, **api_flags):
    etcd, cluster = f"http://{free_address()}", Cluster(free_address(), folder)
    (folder / "tokens").write_text("admin,admin,1,system:masters\n")
    with (
        daemon(
            folder,
            "etcd",
            data_dir=folder / "etcd",
            listen_client_urls=etcd,
            advertise_client_urls=etcd,
            listen_peer_urls=f"http://{free_address()}",
        ),
        daemon(
            folder,
            "kube-apiserver",
            etcd_servers=etcd,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            endpoint_reconciler_type="none",
            secure_port=cluster.address.split(":")[1],
            tls_cert_file=cluster.certificate,
            tls_private_key_file=cluster.key,
            token_auth_file=folder / "tokens",
            service_account_key_file=cluster.key,
            service_account_signing_key_file=cluster.key,
            service_account_issuer="https://test.invalid",
            **api_flags,
        ),
    ):
        eventually(lambda: cluster.call("/api/v1/namespaces/default"))
        yield cluster
