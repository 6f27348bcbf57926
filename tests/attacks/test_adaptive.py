import numpy as np
import pytest

from querybench import QuerybenchError
from querybench.authoring import Query, attack
from toys import AMPLE, Linear, data, run

MODEL = Linear()
IMAGES, LABELS = data(MODEL, 12)
LINF = {"norm": "linf", "epsilon": 0.12}


def test_against_linear_aaa_square_repeats_its_undefended_run():
    options = LINF | {"epsilon": 0.06, "defence": {"kind": "aaa"}}
    plain = run("square", MODEL, IMAGES, LABELS, **options | {"defence": ()}).table
    blinded, adapted = (
        run("square", MODEL, IMAGES, LABELS, adapt=each, **options).table for each in ((), "aaa")
    )
    assert adapted["queries"].tolist() == plain["queries"].tolist()
    assert blinded["success"].sum() < plain["success"].sum()


def test_against_the_sine_form_the_top_score_is_ignored():
    model = Linear(classes=12)
    images, labels = data(model, 8)
    first, second = (
        run("square", model, images, labels, adapt="aaa_sine", defence=each, **LINF).table
        for each in ((), "aaa_sine")
    )
    assert first["success"].any() and first["queries"].tolist() == second["queries"].tolist()


@pytest.mark.parametrize("repeats", [1, 9])
def test_averaging_counts_every_query_and_divides_the_variance(repeats):
    @attack()
    def listening(task):
        while True:
            heard.append((yield Query(task.image))[0])

    heard, settings = [], {"repeats": repeats, "recheck": 0}
    options = {"defence": "rnd", "adapt": "noise", "budget": 300 * repeats, "epsilon": 1e-3}
    image, label = data(MODEL, 1, spread=0.3)
    table = run(listening, MODEL, image, label, settings=settings, **options).table
    assert (len(heard), table["queries"][0]) == (299, 300 * repeats)
    assert np.std(heard) == pytest.approx(
        0.02 * MODEL.weight[0].norm().item() / repeats**0.5, rel=0.15
    )


def too_near(images, model, clients):
    for image, client in zip(images.flatten(1).numpy(), clients, strict=True):
        earlier = client.memory.setdefault("earlier", [])
        if earlier and np.linalg.norm(np.array(earlier[-20:]) - image, axis=1).min() < 0.6:
            client.refuse()
        earlier.append(image)
    return model(images)


@pytest.mark.parametrize("name", ["square", "nes"])
def test_refusals_teach_how_far_apart_to_ask(name):
    options = {"norm": "linf", "epsilon": 0.075, "budget": 500}
    options["settings"] = {"pairs": 4} if name == "nes" else None
    plain, adapted = (
        run(name, MODEL, IMAGES, LABELS, defence=too_near, adapt=each, **options).table
        for each in ((), "refusals")
    )
    shares = [table["refused"].sum() / table["queries"].sum() for table in (plain, adapted)]
    assert shares[1] < 0.7 * shares[0] and adapted["success"].sum() >= plain["success"].sum()


@pytest.mark.parametrize("name", ["square", "hopskipjump"])
def test_with_no_refusal_and_no_noise_the_attack_runs_as_it_is(name):
    counters = (), ["noise", "refusals"]
    plain, adapted = (run(name, MODEL, IMAGES, LABELS, adapt=each) for each in counters)
    assert np.array_equal(plain.examples, adapted.examples)


def test_repeats_and_refusals_go_together():
    options = {"defence": ["rnd", too_near], "adapt": ["noise", "refusals"], "surrogate": None}
    table = run("scout", MODEL, IMAGES[:4], LABELS[:4], settings={"repeats": 3}, **options).table
    assert table["refused"].any() and table["queries"].max() <= 150


@pytest.mark.parametrize("norm", AMPLE)
def test_no_change_of_the_scores_changes_the_safety_net(norm):
    options = {"epsilon": AMPLE[norm], "surrogate": None, "budget": 300}
    tables = [
        run("safety_net", target, IMAGES[:6], LABELS[:6], norm, defence=defence, **options).table
        for target, defence in ((MODEL, ()), (MODEL, "aaa"), (lambda x: MODEL(x).argmax(1), ()))
    ]
    assert tables[0]["success"].sum() >= 3
    assert all(table["queries"].equals(tables[0]["queries"]) for table in tables)


@pytest.mark.parametrize(
    ("name", "adapt", "words"),
    [("apgd", "noise", "white-box"), ("rays", "aaa", "only labels"), ("square", "noize", "noise")],
)
def test_a_counter_that_does_not_fit_is_refused(name, adapt, words):
    with pytest.raises(QuerybenchError, match=words):
        run(name, MODEL, IMAGES, LABELS, "linf", adapt=adapt)


def scrambled(images, model, clients):
    logits = model(images)
    return (37 * logits).sin() + 3 * (logits == logits.amax(dim=1, keepdim=True))


@pytest.mark.parametrize("defence", [(), "aaa", scrambled], ids=["honest", "aaa", "scrambled"])
def test_auto_keeps_to_scores_only_while_they_are_honest(defence):
    options = {
        "norm": "linf",
        "epsilon": 0.08,
        "budget": 400,
        "surrogate": None,
        "defence": defence,
    }
    table, *singles = (
        run(name, MODEL, IMAGES, LABELS, **options).table
        for name in ("auto", "scout", "scout_label")
    )
    assert table["success"].sum() >= max(each["success"].sum() for each in singles) - 1 > 3
    assert table["stage"].isin(["adba", "scout_label"]).any() == bool(defence)
