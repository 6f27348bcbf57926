"""Scout over the best other attack in each setting, from a run of scout.yaml in this folder."""

import statistics

import pandas as pd

SCOUTS = {"scout": "mean_queries_all", "scout_label": "median_distance"}
APART = ("untrained", "on_imagenet", "targeted")


def main() -> None:
    summary = pd.read_csv("results/summary.csv").query("status == 'done' and sees != 'white box'")
    for scout, measure in SCOUTS.items():
        ratios = []
        for (experiment, threat), rows in summary.groupby(["experiment", "threat"], sort=False):
            ours, others = (
                rows[rows["attack"] == scout],
                rows[~rows["attack"].str.startswith("scout")],
            )
            if ours.empty or others.empty:
                continue
            own, best = ours.iloc[0], others.sort_values(measure).iloc[0]
            if scout == "scout" and experiment not in APART:
                ratios.append(own[measure] / best[measure])
            print(
                f"| {experiment} | {threat} | {own[measure]:.3g} | {best[measure]:.3g} "
                f"({best['attack']}) | {own[measure] / best[measure]:.2f} | "
                f"{own['success_rate']:.1%} | {others['success_rate'].max():.1%} | "
                f"{own['mean_surrogate_passes']:.0f} |"
            )
        if ratios:
            print(f"{scout}: geometric mean ratio {statistics.geometric_mean(ratios):.2f}\n")


if __name__ == "__main__":
    main()
