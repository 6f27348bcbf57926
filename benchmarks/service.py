"""Queries a second to a service with 50 ms of latency: ours, and ART's around a plain client."""

import argparse
import asyncio
import io
import json
import multiprocessing
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import requests
from PIL import Image

import querybench
from peers import Enough
from querybench.core.images import Array

LATENCY, SHAPE, EPSILON = 0.05, (3, 32, 32), 2 / 255
WEIGHTS = np.random.default_rng(0).normal(size=(3072, 10)).astype(np.float32)


def logits(images: Array) -> Array:
    """The model costs next to nothing, as a real one would run on another machine."""
    return (images.reshape(len(images), -1) - 0.5) @ WEIGHTS


def serve(listener: socket.socket) -> None:
    import orjson
    import uvicorn

    async def app(scope: Any, receive: Any, send: Any) -> None:
        body, more = b"", True
        while more:
            message = await receive()
            body, more = body + message.get("body", b""), message.get("more_body")
        if scope["path"] == "/png":
            scores = logits(
                np.moveaxis(np.asarray(Image.open(io.BytesIO(body))), -1, 0)[None] / 255
            )[0]
        else:
            scores = logits(np.array(orjson.loads(body), np.float32))
        await asyncio.sleep(LATENCY)
        reply = json.dumps(scores.tolist()).encode()
        headers = [(b"content-length", b"%d" % len(reply))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": reply})

    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="off", ws="none")).run(
        [listener]
    )


def plain_client(url: str, way: str) -> Callable[[Array], Array]:
    """One kept connection, and whole batches where the service takes them."""
    session = requests.Session()

    def png(image: Array) -> Any:
        pixels = np.rint(np.moveaxis(image, 0, -1).clip(0, 1) * 255).astype(np.uint8)
        Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
        return session.post(url, data=file.getvalue()).json()

    if way == "png":
        return lambda images: np.array([*map(png, images)])
    return lambda images: np.array(session.post(url, json=images.tolist()).json())


def art_rate(attack: str, url: str, way: str, images: Array, seconds: float) -> float:
    from art.attacks import evasion
    from art.estimators.classification import BlackBoxClassifier, BlackBoxClassifierNeuralNetwork

    client, sent, start = plain_client(url, way), 0, time.perf_counter()

    def predict(batch: Array) -> Array:
        nonlocal sent
        scores = []
        for some in np.array_split(batch, len(batch) if way == "png" else 1):
            if time.perf_counter() - start > seconds:
                raise Enough
            scores.append(client(some))
            sent += len(some)
        return np.concatenate(scores)

    with suppress(Enough):
        if attack == "square":
            model = BlackBoxClassifierNeuralNetwork(predict, SHAPE, 10, clip_values=(0, 1))
            run = evasion.SquareAttack(
                model, max_iter=10_000, eps=EPSILON, p_init=0.05, verbose=False
            )
        else:
            model = BlackBoxClassifier(predict, SHAPE, 10, clip_values=(0, 1))
            kind = evasion.HopSkipJump if attack == "hopskipjump" else evasion.BoundaryAttack
            run = kind(model, targeted=False, verbose=False)
        run.generate(images)
    return sent / (time.perf_counter() - start)


def our_rate(attack: str, url: str, way: str, images: Array, budget: int) -> float:
    """Only the attack's queries are counted, but our checks are timed too."""
    labels, start = logits(images).argmax(axis=1), time.perf_counter()
    service = querybench.Service(url, protocol="custom", send=way)
    norm, epsilon = ("linf", EPSILON) if attack == "square" else ("l2", 1.0)
    found = querybench.run_attack(
        attack, service, images, labels, norm=norm, epsilon=epsilon, budget=budget
    )
    return found.table["queries"].sum() / (time.perf_counter() - start)


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--images", type=int, default=100)
    options.add_argument("--budget", type=int, default=300)
    options.add_argument("--peer-seconds", type=float, default=6)
    options.add_argument("--ways", nargs="+", default=["png", "array"])
    options.add_argument("--attacks", nargs="+", default=["square", "hopskipjump"])
    arguments = options.parse_args()
    images = np.random.default_rng(1).integers(0, 256, (arguments.images, *SHAPE))
    images = images.astype(np.float32) / 255
    with socket.create_server(("127.0.0.1", 0), backlog=256) as listener:
        multiprocessing.get_context("fork").Process(
            target=serve, args=[listener], daemon=True
        ).start()
        querybench.Service  # noqa: B018  Imports are not timed.
        print("| Images go as | Attack | querybench | ART | Ratio |\n|---|---|---|---|---|")
        for way in arguments.ways:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/{way}"
            for attack in arguments.attacks:
                ours = our_rate(attack, url, way, images, arguments.budget)
                theirs = art_rate(attack, url, way, images, arguments.peer_seconds)
                print(f"| {way} | `{attack}` | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.1f} |")


if __name__ == "__main__":
    main()
