#!/bin/sh
# Builds the source distribution, and the wheel from it. Installs each form that is named (wheel,
# sdist, git) into a clean environment outside the checkout, then trains and predicts there.
# Usage: check_installs.sh PYTHON FORM..., where PYTHON has the extra `dev`.
set -eu
python=$1
shift
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"$python" -m build --outdir dist "$root" > build.log 2>&1 || { cat build.log; exit 1; }
if [ "$(uname)" = Linux ]; then
    PATH="$(dirname "$python"):$PATH" "$python" -m auditwheel repair --wheel-dir repaired dist/*.whl
    rm dist/*.whl
    mv repaired/*.whl dist
fi

for form in "$@"; do
    "$python" -m venv "$form"
    case $form in
    wheel) CC=false "$form/bin/pip" install --quiet --only-binary :all: dist/*.whl ;;
    sdist) "$form/bin/pip" install --quiet dist/*.tar.gz ;;
    git) "$form/bin/pip" install --quiet "git+file://$root" ;;
    esac
    "$form/bin/ffm" train --quiet -k 4 -t 15 "$root/samples/tr.ffm" model
    "$form/bin/python" -m ffmcli predict "$root/samples/te.ffm" model out | grep 'logloss = 0\.4'
    "$form/bin/python" -c '
import importlib.resources, ffmcli
assert (importlib.resources.files(ffmcli) / "py.typed").is_file()
assert 0 < ffmcli.load("model").predict_line("0:1:1") < 1'
    echo "$form: ok"
done
