#!/bin/sh
# Starts a vLLM server with the weights that a running one has: replica.sh HOST:PORT MODEL [flags of vllm serve]
#
# HOST:PORT is where that server listens for replicas, and both need the same FERRY_SECRET.
# Only the configuration and the tokenizer of MODEL are read.
seed=${1:?give the address of a running server}
shift
exec vllm serve "$@" --load-format ferry --model-loader-extra-config "{\"name\": \"policy\", \"seeds\": [\"$seed\"]}"
