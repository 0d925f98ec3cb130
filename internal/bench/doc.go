// Package bench measures copies between a pool of memory and a [FarSide]: another process, files or
// objects. It uses only the public API.
//
// Each row of the sweep is measured in rounds, with the baseline's rounds in between, so that both meet
// the same noise. docs/bench.md defines every figure.
package bench
