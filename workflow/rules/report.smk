rule report:
    """Render the page, and each table and figure as a file."""
    input:
        plan=rules.aggregate.output.plan,
    output:
        page=report("results/report.html", caption="../../report/captions/report.rst"),
        tables=directory("results/tables"),
        figures=directory("results/figures"),
    log:
        "results/logs/report.log",
    localrule: True
    conda:
        "../../envs/querybench.yaml"
    threads: 8
    resources:
        workers=session.workers,
        mem_mb=4000,
        runtime=30,
    params:
        script=session.script("report"),
        code=session.plan.report_key,
    shell:
        "{params.script} {input.plan:q} {resources.workers} 2>&1 | tee {log:q}"
