package launch

import (
	"math"
	"net"
	"strconv"
	"strings"

	"github.com/ferry-xfer/ferry/internal/conn/hostaddr"
)

const torchrunSizeVariable = "WORLD_SIZE"

// TORCHELASTIC_RUN_ID is no secret: it is "none" by default, and often a job's number.
var torchrun = launcher{
	name: "torchrun", rank: "RANK", sizes: []string{torchrunSizeVariable}, root: torchrunRoot,
	spurious: func(env environment) bool { return env.get(torchrunSizeVariable) == "" }, // RANK alone may mean anything
}

// torchrunRoot is one port above that of PyTorch's own store.
func torchrunRoot(env environment) (string, error) {
	const hostVariable, portVariable = "MASTER_ADDR", "MASTER_PORT"
	host, portText := strings.Trim(env.get(hostVariable), "[]"), env.get(portVariable)
	port, err := strconv.Atoi(portText)
	switch {
	case host == "" && portText == "":
		return "", nil
	case host == "":
		return "", env.lacks(hostVariable, portVariable)
	case portText == "":
		return "", env.lacks(portVariable, hostVariable)
	case !hostaddr.IsHost(host):
		return "", env.malformed(hostVariable, "a host's name or address")
	case err != nil || port < 1 || port >= math.MaxUint16:
		return "", env.malformed(portVariable, "a port from 1 to 65534, so that Ferry can use the next")
	}
	return net.JoinHostPort(host, strconv.Itoa(port+1)), nil
}
