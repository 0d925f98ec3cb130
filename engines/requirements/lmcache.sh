#!/usr/bin/env bash
# LMCache's tests start vLLM, which needs its kernels for a CPU.
exec bash "$(dirname "$0")/vllm.sh" "$1"
