"""What a cluster would find outside, served on the node."""

import hashlib
import json
import re
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import unquote, urlsplit

from node import ADDRESS


@contextmanager
def serving(answer, tls=None):
    """`answer` takes a request, and returns a status, headers and a body. Yields the port."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.route = unquote(urlsplit(self.path).path)
            status, headers, body = answer(self)
            self.send_response(status)
            for header in {**headers, "Content-Length": len(body)}.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

    with ThreadingHTTPServer((ADDRESS, 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        Thread(target=server.serve_forever).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def as_json(value):
    return 200, {"Content-Type": "application/json"}, json.dumps(value).encode()


class Hub:
    """One private repository. It also answers as a proxy would."""

    COMMIT = "c0" * 20

    def __init__(self, folder, token):
        self.files = {
            str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*.*")
        }
        self.token, self.fetched = token, []

    def __call__(self, request):
        if request.headers["Authorization"] != f"Bearer {self.token}":
            return 401, {}, b""
        if "/tree/" in request.route:
            return as_json(
                [
                    {"type": "file", "path": name, "size": len(data), "oid": self.tag(name)}
                    for name, data in self.files.items()
                ]
            )
        if request.route.startswith("/api/models/owner/name"):
            files = [{"rfilename": name, "size": len(data)} for name, data in self.files.items()]
            return as_json({"id": "owner/name", "sha": self.COMMIT, "siblings": files})
        name = re.sub("^/owner/name/resolve/[^/]+/", "", request.route)
        if name not in self.files:
            return 404, {}, b""
        self.fetched += [name] * (request.command == "GET")
        return 200, {"ETag": f'"{self.tag(name)}"', "X-Repo-Commit": self.COMMIT}, self.files[name]

    def tag(self, name):
        return hashlib.sha1(self.files[name]).hexdigest()


class MetricsAdapter:
    """Gives every pod the same value of one metric."""

    VERSION = "custom.metrics.k8s.io/v1beta2"

    def __init__(self, metric, list_pods):
        self.metric, self.list_pods, self.value = metric, list_pods, 0

    def __call__(self, request):
        if request.route == f"/apis/{self.VERSION}":
            resource = {
                "name": f"pods/{self.metric}",
                "namespaced": True,
                "kind": "MetricValueList",
                "verbs": ["get"],
            }
            return as_json(
                {
                    "kind": "APIResourceList",
                    "apiVersion": "v1",
                    "groupVersion": self.VERSION,
                    "resources": [resource],
                }
            )
        if not request.route.endswith(f"/pods/*/{self.metric}"):
            return 404, {}, b""
        sample = {"metric": {"name": self.metric}, "value": str(self.value)}
        items = [
            {"describedObject": {"kind": "Pod", "name": pod["metadata"]["name"]}, **sample}
            for pod in self.list_pods()
        ]
        return as_json({"kind": "MetricValueList", "apiVersion": self.VERSION, "items": items})
