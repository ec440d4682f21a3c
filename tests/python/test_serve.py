"""`transformers serve`, with its weights on a server."""

import sys
from pathlib import Path

import torch
import transformers
from conftest import Server
from frontends import Frontend, smollm2_folder


def test_it_answers_as_the_local_model_does():
    folder, messages = smollm2_folder(), [{"role": "user", "content": "Name three rivers."}]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    prompt = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt"
    )
    local = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokens = local.generate(**prompt, max_new_tokens=10, do_sample=False)[0, -10:]

    program = Path(sys.executable).with_name("qlinear-transformers")
    with (
        Server("--model", folder) as server,
        Frontend(
            [program, "serve", folder, "--dtype", "float32"], QLINEAR_SERVER=server.address
        ) as frontend,
    ):
        request = {"model": str(folder), "messages": messages, "max_tokens": 10, "temperature": 0}
        reply = frontend.post("/v1/chat/completions", **request)
        assert reply["choices"][0]["message"]["content"] == tokenizer.decode(tokens)
        assert server.calls()["FeedForward"] == 30 * 10
