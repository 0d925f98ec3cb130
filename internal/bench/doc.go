// Package bench measures copies between pools of memory and a [FarSide]: other processes, files or
// objects. It uses only the public API.
//
// Rank 0 runs the sweep, by giving orders that every process obeys in its role, as an initiator or a target.
// Each row of the sweep is measured in rounds, with the baseline's rounds in between, so that both meet
// the same noise. docs/reference/bench.md defines every figure.
package bench
