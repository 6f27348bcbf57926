"""Results folders with rows that a test chooses."""

from pathlib import Path

from generated import write_results
from querybench.store.results import Results

L2 = {"norm": "l2", "epsilon": 1.0}


def stored(needs, models=None, others=None, **experiment):
    """`needs` gives each image's queries by attack, or by (attack, target) or (attack, seed).

    `others` are further experiments, by how they differ from the first.
    """
    attacks = list(dict.fromkeys(key if isinstance(key, str) else key[0] for key in needs))
    images = max(len(each) for each in needs.values() if each is not None)
    experiment = {
        "dataset": "cifar10",
        "targets": ["resnet20"],
        "surrogate": "resnet56",
        "attacks": attacks,
        "threats": [L2],
        "images": images,
        "budget": 100,
        "reference": False,
        "safety_net": False,
    } | experiment

    def needed(cell, seed):
        keys = ((cell.attack, cell.target), (cell.attack, seed), cell.attack)
        found = next((needs[key] for key in keys if key in needs), None)
        return found and found[: cell.images]

    changes = {"test": {}} | (others or {})
    experiments = {name: experiment | change for name, change in changes.items()}
    write_results({"models": models or {}, "experiments": experiments}, needed)
    return Results(Path("results"))


def entries(table, head):
    """A row's entries, by 'block: name'."""
    row = next(found for heads, found in table.rows if heads[0] == head)
    return {
        ": ".join(filter(None, column)): entry
        for column, entry in zip(table.columns, row, strict=True)
    }
