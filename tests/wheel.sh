#!/bin/sh
# Builds the wheel, installs it in a new environment outside the checkout, and takes a study to its report on Ray.
set -eu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"$UV" build --quiet --wheel --out-dir "$work"
python=$(dirname "$UV")/python
cd "$work"
"$UV" venv --quiet --python "$python" environment
"$UV" pip install --quiet --python environment hmstudy-*.whl
environment/bin/hmstudy init mine
printf 'problems = ["ishigami"]\nbranches = ["regression"]\nwaves = 1\n' >study.toml
environment/bin/hmstudy run study.toml --out results --cpus 1
environment/bin/python -c '
import hmstudy as hm
assert "environment" in hm.__file__, hm.__file__
assert hm.load("results").complete
'
grep -q Plotly results/report.html
echo "The wheel works."
