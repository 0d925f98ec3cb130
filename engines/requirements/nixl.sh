#!/usr/bin/env bash
# Keeps NVIDIA's wheels, which the tests install again with no network.
set -euo pipefail
mapfile -t pins < <("$1/bin/pip" list --format freeze | grep '^nixl')
"$1/bin/pip" download --quiet --no-deps --dest "$1/wheels" "${pins[@]}"
