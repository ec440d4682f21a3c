"""Generates text with a Hugging Face model whose linear layers are on a qlinear server.

qlinear-server --model MODEL --quantize int8 &
python examples/generate.py MODEL "The capital of France is"
"""

import argparse
import math
from pathlib import Path
from typing import Any

import qlinear
import qlinear.torch
import torch
import transformers


def perplexity(model: Any, tokens: torch.Tensor, window: int = 512) -> float:
    pieces = [piece for piece in torch.split(tokens, window, dim=1) if piece.shape[1] > 1]
    loss = sum(model(piece, labels=piece).loss.item() * (piece.shape[1] - 1) for piece in pieces)
    return math.exp(loss / (tokens.shape[1] - len(pieces)))


def main() -> None:
    parser = argparse.ArgumentParser(description="Greedy generation with remote linear layers.")
    parser.add_argument("model", help="the folder or Hugging Face name of the server's checkpoint")
    parser.add_argument("prompt")
    parser.add_argument("--server", default="127.0.0.1:50051")
    parser.add_argument("--tokens", type=int, default=40)
    parser.add_argument("--perplexity", type=Path, metavar="FILE", help="also score this text")
    arguments = parser.parse_args()

    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(arguments.model)
    client = qlinear.Client(arguments.server)
    model = qlinear.torch.from_pretrained(arguments.model, client, dtype=torch.float32)
    with torch.inference_mode():
        prompt = tokenizer(arguments.prompt, return_tensors="pt")
        output = model.generate(**prompt, max_new_tokens=arguments.tokens, do_sample=False)
        print(tokenizer.decode(output[0]))
        if arguments.perplexity:
            text = " ".join(arguments.perplexity.read_text().split())
            tokens = tokenizer(text, return_tensors="pt").input_ids
            print(f"perplexity {perplexity(model, tokens):.2f}")


if __name__ == "__main__":
    main()
