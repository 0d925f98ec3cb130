//go:build !linux

package topology

import (
	"math/big"
	"os"
	"runtime"
)

// Here returns this process's placement.
func Here() (Placement, error) {
	host, err := os.Hostname()
	one := big.NewInt(1)
	cores := new(big.Int).Lsh(one, uint(runtime.NumCPU()))
	return Placement{host, cores.Sub(cores, one)}, err
}
