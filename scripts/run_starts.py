"""Choose start images."""

from querybench.pipeline.entry import step

with step() as (spec, output):
    from querybench.pipeline.starts import choose_starts

    choose_starts(spec, output)
