#!/usr/bin/env bash
# Adds kernels for a CPU to the vLLM in a prefix: vllm.sh PREFIX
# PyPI has only vLLM's CUDA wheel, so this compiles the AVX2 kernels of its source package, without oneDNN.
set -euo pipefail
prefix=$1 python=$1/bin/python
packages=$("$python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
version() { "$python" -c "import importlib.metadata as m; print(m.version('$1'))"; }
kernels=${prefix%/*}/vllm-kernels-$(version vllm)-$(version torch)-$(sha256sum <"$0" | head -c 12).so

# "pip download" would run the package's build to learn its name.
download() {
	"$python" - "$(version vllm)" <<'P'
import os, re, shutil, sys
from urllib.parse import urljoin
from urllib.request import urlopen
from pip._internal.models.index import PyPI

index = os.environ.get("PIP_INDEX_URL", PyPI.simple_url).rstrip("/") + "/vllm/"
link = re.search(rf'href="([^"]*vllm-{re.escape(sys.argv[1])}\.tar\.gz[^"]*)"', urlopen(index).read().decode())
shutil.copyfileobj(urlopen(urljoin(index, link[1])), sys.stdout.buffer)
P
}

if [[ ! -e $kernels ]]; then
	work=$(mktemp -d)
	trap 'rm -rf "$work"' EXIT
	gxx=$("$(dirname "$0")/../../.ci/conda-forge" gxx=13)/bin/g++ # the kernels need GCC 12.3
	download | tar -xz -C "$work" --strip-components 1 --wildcards '*/csrc' '*/cmake'
	cd "$work/csrc/cpu"
	# Attention is compiled once for each size of head, and the tests' model has heads of 64.
	sed -i 's/^HEAD_DIMS_32 = .*/HEAD_DIMS_32 = [64]/; s/^HEAD_DIMS_16 = .*/HEAD_DIMS_16 = []/' generate_cpu_attn_dispatch.py
	"$python" generate_cpu_attn_dispatch.py >/dev/null
	sed -i '/Helper function to release oneDNN handlers/,/^#endif/{/^#endif/!d}' torch_bindings.cpp
	compile=(
		"$gxx" -std=c++20 -O1 -w -fPIC -fopenmp -mavx2 -mf16c -DVLLM_CPU_EXTENSION -DVLLM_NUMA_DISABLED
		-DTORCH_EXTENSION_NAME=_C -I"$work/include" -I.. -I"$prefix/include/python3.12" -I"$packages/torch/include"
		-I"$packages/torch/include/torch/csrc/api/include"
	)
	# Most of each file's time would go to PyTorch's headers. So they are compiled once, and without torch::nn.
	mkdir -p "$work/include/torch"
	printf '#include <%s>\n' ATen/Parallel.h torch/types.h torch/utils.h >"$work/include/torch/all.h"
	echo '#include <torch/all.h>' >precompiled.h
	"${compile[@]}" -x c++-header -c precompiled.h
	sed -n '/set(VLLM_EXT_SRC_AVX2/,/)/s|.*"csrc/cpu/\(.*\.cpp\)".*|\1|p' "$work/cmake/cpu_extension.cmake" |
		grep -v dnnl | xargs -P"$(nproc)" -n1 "${compile[@]}" -include precompiled.h -c
	g++ -shared ./*.o -L"$packages/torch/lib" -ltorch -ltorch_cpu -lc10 -o "$kernels.$$"
	mv "$kernels.$$" "$kernels"
fi

# vLLM picks one of these by the CPU's features. They are links to one file, so that it is never loaded twice.
cp --remove-destination "$kernels" "$packages/vllm/_C_AVX2.abi3.so"
for name in _C _C_AVX512; do
	ln -sf _C_AVX2.abi3.so "$packages/vllm/$name.abi3.so"
done
