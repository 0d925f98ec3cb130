#!/usr/bin/env bash
# Keeps Mooncake's wheel, which the tests install in other environments with no network.
set -euo pipefail
"$1/bin/pip" download --quiet --no-deps --dest "$1/wheels" "$("$1/bin/pip" list --format freeze | grep '^mooncake')"
