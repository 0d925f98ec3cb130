// Package bench measures copies between two processes. It uses only the public API.
//
// The initiator starts a target process and steers it through a pipe. Each row of the sweep is measured
// in rounds, with the baseline's rounds in between, so that both meet the same noise.
// docs/bench.md defines every figure.
package bench
