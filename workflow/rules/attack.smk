rule attack:
    """Run one attack on one target under one threat. A rerun goes on where it stopped."""
    input:
        session.inputs("attack"),
        search=session.searched_by,
        listed=session.listed_before,
        passed=session.passed_before,
    output:
        "results/jobs/{name}/{shard}/result.json",
    log:
        "results/logs/attack/{name}/{shard}.log",
    conda:
        "../../envs/querybench.yaml"
    threads: launch.cores_for("attack")
    resources:
        gpu=session.attack_gpu,
        mem_mb=6000,
        runtime=1440,
    params:
        script=launch.script("attack"),
        spec=session.attack_spec,
    shell:
        "{params.script} {params.spec:q} {output:q} 2>&1 | tee {log:q}"
