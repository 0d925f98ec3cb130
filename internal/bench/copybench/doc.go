// Package copybench measures copies between pools of memory and a [Backend]:
// other processes, files or objects. It uses only the public API.
//
// Rank 0 runs the sweep by sending commands, which every process handles as an
// initiator or a target. Each row of the sweep is measured in rounds, with the
// baseline's rounds in between, so that both see the same noise.
// docs/reference/bench.md defines every figure.
package copybench
