#!/usr/bin/env bash
# Installs from a built wheel and from a local git URL, and does the default run with each.
# The git install takes what is committed. Dependencies are borrowed from the checkout's .venv.
set -euo pipefail
cd "$(dirname "$0")/../.."
checkout=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

site() { "$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }
listing() { find "$1" -type f -printf '%p %s %T@\n' | sort; }

.venv/bin/pip wheel --quiet --no-deps --wheel-dir "$scratch" .
for source in "$scratch"/*.whl "git+file://$checkout"; do
    home=$(mktemp -d -p "$scratch")
    .venv/bin/python -m venv "$home/venv"
    "$home/venv/bin/pip" install --quiet --no-deps "$source"
    site "$checkout/.venv" >"$(site "$home/venv")/borrowed.pth"
    mkdir "$home/empty"
    listing "$home/venv" >"$home/before"
    (
        cd "$home/empty"
        "$home/venv/bin/querybench" run --quiet all "$@" >../log 2>&1 || { cat ../log; exit 1; }
        "$home/venv/bin/python" -c 'import querybench, sys; sys.exit(sys.prefix not in querybench.__file__)'
        test -s results/report.html
    )
    listing "$home/venv" | diff "$home/before" -
    echo "ok: $source"
done
