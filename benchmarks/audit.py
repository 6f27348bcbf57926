"""`auto` beside every other attack, each with the whole budget, on targets it was not tuned on."""

import json
import threading
import time
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor, as_completed
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing import get_context
from typing import Any, NamedTuple

import numpy as np
import torch

import querybench
from querybench.attacks.registry import GROUPS, find_attack, members
from querybench.steps.allocation import usable_cpus
from scout import subjects
from subjects import Subjects, parser


class Case(NamedTuple):
    """`form` is a defence, or `labels` or `http`."""

    dataset: str
    target: str
    norm: str
    epsilon: float
    images: int
    budget: int = 500
    form: str | None = None
    surrogate: str | None = None


CASES = {
    "224 pixels": Case("imagenet", "resnet18_imagenet", "linf", 2 / 255, 6, 200),
    "surrogate": Case("cifar10", "resnet4b_robust", "l2", 0.5, 30, surrogate="resnet3b2_robust"),
    "ordinary": Case("cifar100", "resnet20_cifar100", "linf", 1 / 255, 30),
    "robust": Case("cifar10", "resnet4b_robust", "linf", 4 / 255, 50),
    "labels": Case("cifar10", "resnet4b_robust", "linf", 8 / 255, 50, form="labels"),
    "aaa": Case("cifar10", "resnet4b_robust", "linf", 8 / 255, 50, form="aaa_sine"),
    "top 5": Case("cifar10", "cnn_a_robust", "l2", 0.75, 40, form="top_5"),
    "http": Case("digits", "digits_surrogate", "l2", 1.5, 30, form="http"),
    "noise": Case("digits", "digits_surrogate", "linf", 0.1, 40, form="rnd"),
    "blacklight": Case("cifar10", "resnet4b_robust", "linf", 8 / 255, 30, form="blacklight"),
}


def served(model: torch.nn.Module) -> Any:
    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def do_POST(self) -> None:
            images = torch.tensor(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            reply = json.dumps(model(images).softmax(dim=1).tolist()).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

        def log_message(self, *_: Any) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    return querybench.Service(url, protocol="custom", send="array", connections=2)


def rivals(case: Case) -> list[str]:
    found = {name: find_attack(name) for group in GROUPS for name in members(group)}
    return [
        name
        for name, attack in found.items()
        if not attack.lacks(case.norm, False)
        and (attack.label_only or case.form != "labels")
        and (case.surrogate or not (attack.gradients and attack.needs_surrogate))
    ]


def measure(given: Namespace, case: Case) -> str:
    known = subjects(given.configfile)
    model, (images, labels) = known.model(case.target), known.images(*case[:2], case.images)
    keys: dict[str, Any] = {"norm": case.norm, "epsilon": case.epsilon, "budget": case.budget}
    keys |= {"surrogate": case.surrogate and known.model(case.surrogate), "batch_size": 32}
    forms: dict[str | None, Any] = {"labels": (), "http": (), "top_5": {"kind": "top_k", "k": 5}}
    keys["defence"] = forms.get(case.form, case.form)
    target: Any = model
    if case.form in ("labels", "http"):
        target = served(model) if case.form == "http" else lambda x: model(x).argmax(dim=1)
    broken, seconds = {}, {}
    for name in ("auto", *rivals(case)):
        start = time.process_time()
        broken[name] = querybench.run_attack(name, target, images, labels, **keys).table["success"]
        seconds[name] = time.process_time() - start
    own, own_seconds = broken.pop("auto"), seconds.pop("auto")
    best = max(broken, key=lambda name: broken[name].sum())
    together = np.any([*broken.values()], axis=0).sum()
    return (
        f"of {case.images}, auto broke {own.sum()}, {best} {broken[best].sum()}, and all "
        f"{len(broken)} together {together}; {sum(seconds.values()) / own_seconds:.1f} times sooner"
    )


def beside_square(known: Subjects, name: str, count: int) -> str:
    """The whole of `querybench.audit`, with its white-box reference, on all threads."""
    import torchattacks

    model, (images, labels) = known.model(name), known.images("cifar10", name, count)
    start = time.perf_counter()
    verdict = querybench.audit(model, images, labels, norm="linf", epsilon=8 / 255)
    own, start = time.perf_counter() - start, time.perf_counter()
    square = torchattacks.Square(model, eps=8 / 255, n_queries=1000)
    examples = square(torch.from_numpy(images), torch.from_numpy(labels))
    theirs, held = time.perf_counter() - start, model(examples).argmax(dim=1).numpy() == labels
    return (
        f"{name}, {count} images: {own:.0f} s and {theirs:.0f} s; left "
        f"{verdict.surviving_accuracy:.1%} and {held.mean():.1%}"
    )


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--cases", nargs="+", default=[*CASES], choices=[*CASES])
    options.add_argument("--square", action="store_true", help="time it beside torchattacks")
    given = options.parse_args()
    if given.square:
        for name in ("resnet20", "convnet4", "resnet56"):
            print(beside_square(Subjects(given.configfile), name, 200), flush=True)
        return
    with ProcessPoolExecutor(usable_cpus(), get_context("spawn")) as pool:
        names = {pool.submit(measure, given, CASES[name]): name for name in given.cases}
        for done in as_completed(names):
            print(f"{names[done]}: {done.result()}", flush=True)


if __name__ == "__main__":
    main()
