import json
import shutil
from urllib.request import urlopen

from processes import BIN, eventually
from release import CLAIM, calls_of, mounts

MODEL = BIN.parent / "models/SmolLM2-135M-Instruct-Q4_K_M.gguf"


def llama(server):
    variables = {"SERVER": server, "TOKEN_FILE": "/token/token", "TLS_CA": "/ca/ca.crt"}
    return {
        "name": "llama",
        "image": "localhost/llama:latest",
        "imagePullPolicy": "Never",
        "args": ["--model", f"/weights/{MODEL.name}", "--host", "0.0.0.0", "-c", "256", "-t", "1"],
        "env": [{"name": f"QLINEAR_{name}", "value": value} for name, value in variables.items()],
        "ports": [{"containerPort": 8080}],
        "volumeMounts": mounts("weights", "token", "ca"),
    }


def ask(address):
    question = {"role": "user", "content": "What is the capital of France?"}
    request = json.dumps({"messages": [question], "temperature": 0, "max_tokens": 12}).encode()
    reply = eventually(lambda: urlopen(f"http://{address}:8080/v1/chat/completions", request))
    return json.load(reply)["choices"][0]["message"]["content"]


def test_llama_answers_as_a_sidecar_and_through_the_service(release):
    shutil.copy(MODEL, release.weights)
    release.install(model={"volume": CLAIM}, sidecars=[llama("localhost:50051")])
    (pod,) = release.pods()
    answer = ask(pod["status"]["podIP"])
    assert "Paris" in answer
    shared = calls_of(pod, 'transport="shared_memory"')
    assert shared > 500
    assert calls_of(pod, 'transport="grpc"') == 0

    release.start_pod("llama", llama(*release.services))
    assert ask(eventually(lambda: release.field("llama", "status.podIP"))) == answer
    assert calls_of(pod, 'transport="grpc"') > 500
    assert calls_of(pod, 'transport="shared_memory"') == shared
