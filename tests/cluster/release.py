"""A release of the chart, in a namespace of its name, with a volume for its weights."""

import json
from pathlib import Path
from urllib.request import urlopen

import qlinear
from processes import CHART, eventually

IMAGE = "localhost/qlinear:latest"
CLAIM = {"persistentVolumeClaim": {"claimName": "weights"}}
RESTRICTED = {
    "runAsNonRoot": True,
    "runAsUser": 65532,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


class Release:
    def __init__(self, cluster, name):
        self.cluster, self.name = cluster, name
        self.weights = Path("/var/lib/weights", name)
        self.weights.mkdir(parents=True)
        cluster.add_namespace(name)
        eventually(lambda: self.kubectl("get", "serviceaccount", "default"))
        modes, size = {"accessModes": ["ReadWriteOnce"]}, {"storage": "1Gi"}
        here = {"key": "kubernetes.io/hostname", "operator": "Exists"}
        disk = {
            "capacity": size,
            "local": {"path": str(self.weights)},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
        }
        self.create("v1", "PersistentVolume", name, modes | disk)
        claim = {"resources": {"requests": size}, "volumeName": name}
        self.create("v1", "PersistentVolumeClaim", "weights", modes | claim)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        print(self.kubectl("get", "pods,events"))
        print(
            self.kubectl(
                "logs", "--selector=!none", "--all-containers", "--ignore-errors", "--tail=15"
            )
        )
        self.kubectl("delete", "deployments", "--all")
        self.kubectl("delete", "pods", "--all", "--grace-period=1")

    def kubectl(self, *arguments, **options):
        return self.cluster.kubectl("--namespace", self.name, *arguments, **options)

    def create(self, version, kind, name, spec):
        manifest = {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}
        self.kubectl("create", "--filename=-", input=json.dumps(manifest))

    def install(self, *, wait=True, **values):
        """Or upgrades it."""
        self.services = [
            f"{self.name}-{i}.{self.name}:50051" for i in range(values.get("shards", 1))
        ]
        flags = ["--install", "--values", CHART / "values-cpu.yaml", *["--wait=legacy"] * wait]
        self.cluster.helm(
            "upgrade", self.name, *flags, image=IMAGE, imagePullPolicy="Never", **values
        )

    def pods(self, selector="app.kubernetes.io/name=qlinear"):
        return json.loads(self.kubectl("get", "pods", "--selector", selector, "--output=json"))[
            "items"
        ]

    def await_message(self, message):
        eventually(lambda: message in self.kubectl("describe", "pods"))

    def start_pod(self, name, container, *volumes):
        """It can mount the weights, and what a client needs."""
        ca = {
            "secretName": f"{self.name}-server-tls",
            "items": [{"key": "ca.crt", "path": "ca.crt"}],
        }
        spec = {
            "containers": [
                {"name": name, "imagePullPolicy": "Never", "securityContext": RESTRICTED}
                | container
            ],
            "restartPolicy": "Never",
            "volumes": [
                {"name": "weights", **CLAIM},
                {"name": "token", "secret": {"secretName": f"{self.name}-token"}},
                {"name": "ca", "secret": ca},
                *volumes,
            ],
        }
        self.create("v1", "Pod", name, spec)

    def field(self, pod, path):
        return self.kubectl("get", "pod", pod, f"--output=jsonpath={{.{path}}}")

    def run_pod(self, name, container, *volumes):
        """Returns whether it succeeded, and its output."""
        self.start_pod(name, {"image": IMAGE} | container, *volumes)
        eventually(lambda: self.field(name, "status.phase") in ("Succeeded", "Failed"))
        return self.field(name, "status.phase") == "Succeeded", self.kubectl("logs", name)

    def client(self):
        """On the node, which also asks cluster DNS."""
        token = self.cluster.secret(self.name, f"{self.name}-token")["token"].decode()
        ca = self.cluster.secret(self.name, f"{self.name}-server-tls")["ca.crt"].decode()
        return qlinear.Client(self.services, token=token, tls=qlinear.Tls(ca))


def mounts(*names):
    return [{"name": name, "mountPath": f"/{name}", "readOnly": True} for name in names]


def calls_of(pod, label=""):
    """How many it has computed, among those with this label."""
    metrics = urlopen(f"http://{pod['status']['podIP']}:9400/metrics").read().decode()
    counts = (
        line
        for line in metrics.splitlines()
        if line.startswith("qlinear_queue_duration_seconds_count")
    )
    return sum(int(line.split()[-1]) for line in counts if label in line)
