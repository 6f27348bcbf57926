"""Fetch one file."""

from querybench.pipeline.entry import step

with step(gpu=False) as (spec, output):
    from querybench.pipeline.fetching import link_download

    link_download(spec, output)
