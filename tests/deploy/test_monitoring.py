import json
import subprocess
from urllib.parse import urlencode
from urllib.request import urlopen

from processes import BIN, CHART, ROOT, SAMPLE, eventually, free_address, run, running

COMPOSE = ROOT / "deploy/compose"


def test_alerts():
    assert "SUCCESS" in run("promtool", "test", "rules", ROOT / "tests/deploy/alerts.yaml")


def test_compose_mounts_files_that_exist():
    files = ["-f", COMPOSE / "compose.yaml", "-f", COMPOSE / "gpu.yaml"]
    services = json.loads(run("docker-compose", *files, "config", "--format", "json"))["services"]
    sources = [volume["source"] for service in services.values() for volume in service["volumes"]]
    assert len(sources) == 5
    assert all((ROOT / source).exists() for source in sources)


def test_every_dashboard_query_returns_data(tmp_path):
    grpc, http, web = free_address(), free_address(), free_address()
    config = (
        (COMPOSE / "prometheus.yaml").read_text().replace("server:9400", http).replace("5s", "1s")
    )
    (tmp_path / "config").write_text(
        config.replace("alerts.yaml", str(CHART / "files/alerts.yaml"))
    )
    panels = json.loads((CHART / "files/dashboard.json").read_text())["panels"]
    call = [BIN / "qlinear", "--server", grpc, "--wait"]

    def has_data(expression):
        for variable in ("$job", "$pod", "$model"):
            expression = expression.replace(variable, ".*")
        subprocess.run([*call, "dequantize", "missing"], capture_output=True)
        query = urlencode({"query": expression.replace("$__rate_interval", "10s")})
        series = json.load(urlopen(f"http://{web}/api/v1/query?{query}"))["data"]["result"]
        return any(one["value"][1] != "NaN" for one in series)

    with (
        running(BIN / "qlinear-server", "--model", SAMPLE, "--listen", grpc, "--http-listen", http),
        running(
            "prometheus",
            f"--config.file={tmp_path}/config",
            f"--web.listen-address={web}",
            f"--storage.tsdb.path={tmp_path}/data",
        ),
        running(*call, "bench", "--seconds", "300"),
    ):
        for expression in (target["expr"] for panel in panels for target in panel["targets"]):
            assert eventually(lambda expression=expression: has_data(expression))
        run("promtool", "check", "metrics", input=urlopen(f"http://{http}/metrics").read().decode())
