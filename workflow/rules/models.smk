rule train:
    """Train a model or a defence. A rerun goes on from the last whole epoch."""
    input:
        session.inputs("train", ancient),
    output:
        "results/models/{name}/weights.safetensors",
    log:
        "results/logs/train/{name}.log",
    priority: 1
    conda:
        "../../envs/querybench.yaml"
    threads: session.cores_for("train")
    resources:
        gpu=session.gpu,
        workers=session.workers,
        mem_mb=12000,
        runtime=1440,
    params:
        script=session.script("train"),
        spec=session.arguments("train"),
    shell:
        "{params.script} {params.spec:q} {output:q} {resources.workers} 2>&1 | tee {log:q}"
