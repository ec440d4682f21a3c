import shutil
import ssl

from processes import SAMPLE, eventually
from release import CLAIM
from stand_ins import MetricsAdapter, serving


def test_autoscaler_tells_waits_below_a_millisecond_apart(release):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(release.cluster.certificate, release.cluster.key)
    adapter = MetricsAdapter("qlinear_queue_wait_microseconds", release.pods)
    group, version = adapter.VERSION.split("/")

    def status(field):
        return release.kubectl("get", "hpa", f"--output=jsonpath={{.items[0].status.{field}}}")

    with serving(adapter, tls) as port:
        release.create("v1", "Service", "adapter", {"type": "ExternalName", "externalName": "node"})
        api = {
            "group": group,
            "version": version,
            "service": {"namespace": release.name, "name": "adapter", "port": port},
            "insecureSkipTLSVerify": True,
            "groupPriorityMinimum": 100,
            "versionPriority": 100,
        }
        release.create("apiregistration.k8s.io/v1", "APIService", f"{version}.{group}", api)
        shutil.copytree(SAMPLE, release.weights, dirs_exist_ok=True)
        release.install(model={"volume": CLAIM}, autoscaling={"enabled": True, "maxReplicas": 2})
        for adapter.value, replicas in ((150, "1"), (300, "2")):
            eventually(
                lambda: status("currentMetrics[0].pods.current.averageValue") == str(adapter.value)
            )
            assert status("desiredReplicas") == replicas
        release.kubectl("delete", "apiservice", f"{version}.{group}")
