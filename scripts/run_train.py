"""Train one model or defence."""

from querybench.pipeline.entry import step

with step() as (spec, output):
    from querybench.models.training import train

    train(spec, output)
