rule aggregate:
    """Gather the jobs' rows into CSVs."""
    input:
        plan=session.plan_file,
        results=session.plan.results,
    output:
        summary=report("results/summary.csv", caption="../../report/captions/summary.rst"),
        images=report("results/images.csv", caption="../../report/captions/images.rst"),
        plan="results/plan.json",
        text="results/summary.txt",
    log:
        "results/logs/aggregate.log",
    localrule: True
    conda:
        "../../envs/querybench.yaml"
    resources:
        mem_mb=4000,
        runtime=30,
    params:
        script=session.script("aggregate"),
        code=session.plan.aggregate_key,
    shell:
        "{params.script} {input.plan:q} {output.plan:q} 2>&1 | tee {log:q}"
