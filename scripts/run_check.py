"""Check one surrogate."""

from querybench.pipeline.entry import step

with step() as (spec, output):
    from querybench.pipeline.surrogates import check_surrogate

    check_surrogate(spec, output)
