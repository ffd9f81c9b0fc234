"""Token-level deferral from distilgpt2 to gpt2, judged by the cascade's log-loss."""

import argparse
from pathlib import Path

import jax
import numpy as np
import torch
from safetensors.numpy import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

import jaxreject as jr

MODELS = ("distilbert/distilgpt2", "openai-community/gpt2")
BATCH, LENGTH, IGNORED, LAM = 8, 64, -100, 2.0
SHARES = (0.1, 0.3, 0.5)


@jax.jit
def summarise(logits: jax.Array, reference: jax.Array, labels: jax.Array) -> dict[str, jax.Array]:
    """A few numbers for each [batch, time] position; at padding the losses are NaN."""
    kl, bhattacharyya = jr.scores.kl_and_bhattacharyya(reference, logits, LAM)
    return {
        "least_confidence": jr.scores.least_confidence(logits),
        "entropy": jr.scores.entropy(logits),
        "kl": kl,
        "bhattacharyya": bhattacharyya,
        "features": jr.deferral.features(logits),
        "loss": jr.losses.at_labels(jr.losses.log_loss(logits), labels),
        "expert_loss": jr.losses.at_labels(jr.losses.log_loss(reference), labels),
    }


def score_text(paragraphs: list[str], save: Path | None) -> list[dict[str, np.ndarray]]:
    tokenizer = AutoTokenizer.from_pretrained(MODELS[0])
    tokenizer.pad_token = tokenizer.eos_token
    models = [AutoModelForCausalLM.from_pretrained(name).eval() for name in MODELS]
    batches = []
    for start in range(0, len(paragraphs), BATCH):
        tokens = tokenizer(
            paragraphs[start : start + BATCH],
            padding="max_length",
            truncation=True,
            max_length=LENGTH + 1,
            return_tensors="pt",
        )
        labels = np.where(tokens.attention_mask[:, 1:], tokens.input_ids[:, 1:], IGNORED)
        with torch.no_grad():
            logits, reference = (
                m(**{k: x[:, :-1] for k, x in tokens.items()}).logits.numpy() for m in models
            )
        if save and start == 0:
            save_file({"model": logits, "reference": reference, "labels": labels}, save)
        found = summarise(logits, reference, labels)
        batches.append({name: np.asarray(x)[labels != IGNORED] for name, x in found.items()})
    return batches


def main(text: Path, limit: int, save: Path | None) -> None:
    paragraphs = [" ".join(x.split()) for x in text.read_text("utf-8").split("\n\n")]
    paragraphs = list(dict.fromkeys(x for x in paragraphs if len(x.split()) >= 20))
    if len(paragraphs) < 2 * BATCH:
        raise SystemExit(f"{text} needs {2 * BATCH} paragraphs of 20 words, between blank lines")
    order = np.random.default_rng(0).permutation(len(paragraphs))[:limit]
    batches = score_text([paragraphs[i] for i in order], save)
    train, test = (
        {k: np.concatenate([b[k] for b in batches[i::2]]) for k in batches[0]} for i in (0, 1)
    )
    scores = {name: test[name] for name in ("least_confidence", "entropy", "kl", "bhattacharyya")}
    targets = {
        # The weights of fit_to_reference, without keeping both models' logits for every token.
        "learned, to the reference": (LAM * train["bhattacharyya"], 0 * train["loss"]),
        "learned, to the expert": (train["loss"], train["expert_loss"]),
    }
    for name, losses in targets.items():
        learned = jr.deferral.fit_to_expert(train["features"], *losses, LAM, key=jax.random.key(0))
        scores[name] = learned.score(test["features"])
    scores["at random"] = 0 * test["loss"]
    rows, small, large = test["loss"].size, test["loss"].mean(), test["expert_loss"].mean()
    print(f"{rows} held-out tokens; log-loss {small:.3f} alone, {large:.3f} with all deferred\n")
    print("| Score |", *(f"{share:.0%} deferred |" for share in SHARES), "\n|---|---|---|---|")
    for name, score in scores.items():
        risk = jr.metrics.deferral_curve(score, test["loss"], test["expert_loss"]).risk
        print(f"| {name} |", *(f"{risk[round(share * rows)]:.3f} |" for share in SHARES))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="UTF-8 text, with blank lines between paragraphs")
    parser.add_argument("--limit", type=int, default=320, help="paragraphs to use (320)")
    parser.add_argument("--save", type=Path, help="a .safetensors file for the first batch")
    main(**vars(parser.parse_args()))
