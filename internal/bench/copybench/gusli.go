package copybench

import (
	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/store/gusli"
)

// A GUSLIDevice is a server's device, which takes the place of a file.
type GUSLIDevice struct {
	Address, ID string
	Options     gusli.Options
}

// open has blocks verified through the store as well, since a server takes one client.
func (g GUSLIDevice) open(agent *ferry.Agent, write bool, size int64) (*dataFile, error) {
	g.Options.Write, g.Options.Size = write, size
	device, err := gusli.Open(g.Address, g.ID, g.Options)
	if err != nil {
		return nil, err
	}
	region, err := attach(agent, device)
	return &dataFile{path: g.Address, readBack: device, region: region}, err
}
