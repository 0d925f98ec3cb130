// Package race tells the race detector about ordering that it cannot see. Agents
// synchronise through mapped rings and raw system calls, which would otherwise look like races.
package race
