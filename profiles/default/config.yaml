# Snakemake applies this to every run, over any --profile, so it sets no limits.

# One failed job should not stop the others.
keep-going: true

# After a kill, the same command goes on. The workflow holds a lock of its own, which, unlike
# Snakemake's, ends with the process.
rerun-incomplete: true
nolock: true
