"""One Kubernetes node, with cluster DNS and a network that leads nowhere. See isolate.sh."""

import json
import shutil
from contextlib import ExitStack, contextmanager
from pathlib import Path

from control_plane import control_plane, daemon
from processes import eventually, run

ADDRESS = "10.88.0.1"
LOGS = Path("/var/log")
CONTAINERD = """
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/base:latest"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{bin_dir = "{plugins}"}}
"""
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "clusterDNS": [ADDRESS],
    "clusterDomain": "cluster.local",
    "resolvConf": "",
    "evictionHard": {"nodefs.available": "1Gi"},
    "imageGCHighThresholdPercent": 100,
    "failSwapOn": False,
    "makeIPTablesUtilChains": False,
    "oomScoreAdj": 0,
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
}
NETWORK = {
    "cniVersion": "1.0.0",
    "name": "pods",
    "type": "bridge",
    "bridge": "pods",
    "ipam": {"type": "host-local", "subnet": "10.88.0.0/24", "gateway": ADDRESS},
}


def write(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)  # It may be a link.
    path.write_text(text)
    return path


def make_network():
    run("hostname", "node")
    commands = f"""link set lo up
        link add pods type bridge
        address add {ADDRESS}/24 dev pods
        link set pods up"""
    run("ip", "-batch", "-", input=commands)
    write("/etc/hosts", f"127.0.0.1 localhost\n{ADDRESS} node\n")
    write("/etc/resolv.conf", f"nameserver {ADDRESS}\nsearch svc.cluster.local\noptions ndots:5\n")
    shutil.rmtree("/etc/cni", ignore_errors=True)
    write("/etc/cni/net.d/pods.conf", json.dumps(NETWORK))


@contextmanager
def node(images):
    make_network()
    with ExitStack() as stack:

        def start(program, **flags):
            stack.enter_context(daemon(LOGS, program, **flags))

        cluster = stack.enter_context(control_plane(LOGS))
        kubeconfig = cluster.kubeconfig
        plugins = Path(shutil.which("cnitool")).parents[1] / "lib/cni"
        start(
            "containerd", config=write("/run/containerd.toml", CONTAINERD.format(plugins=plugins))
        )
        alone = {"kubeconfig": kubeconfig, "leader_elect": False, "secure_port": 0}
        start("kube-controller-manager", **alone, flex_volume_plugin_dir=KUBELET["volumePluginDir"])
        start("kube-scheduler", **alone)
        dns = f".:53 {{\n kubernetes cluster.local {{\n kubeconfig {kubeconfig} test\n }}\n}}\n"
        start("coredns", conf=write("/run/Corefile", dns))
        for image in images:
            eventually(lambda image=image: run("ctr", "-n", "k8s.io", "images", "import", image))
        config = write("/run/kubelet.json", json.dumps(KUBELET))
        start("kubelet", kubeconfig=kubeconfig, config=config, node_ip=ADDRESS)
        eventually(lambda: cluster.kubectl("wait", "node/node", "--for=condition=Ready"))
        yield cluster
