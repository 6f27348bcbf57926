"""Choose one sample."""

from querybench.pipeline.entry import step

with step() as (spec, output):
    from querybench.pipeline.sampling import make_sample

    make_sample(spec, output)
