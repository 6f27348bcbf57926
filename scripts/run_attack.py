"""Run one part of one attack job."""

from querybench.pipeline.entry import step

with step() as (spec, output):
    from querybench.pipeline.attacking import run_part

    run_part(spec, output)
