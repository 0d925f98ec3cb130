package group

import (
	"context"
	"slices"
	"strings"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/group/launch"
	"github.com/ferry-xfer/ferry/internal/transport"
)

// chooseTransports keeps those of the program's transports that the launcher
// names, in the launcher's order. One that the program lacks is treated as a
// missing NIC is: an error if no other is left, and otherwise a fallback.
func (j *joiner) chooseTransports(context.Context) error {
	if j.transports == nil {
		return nil
	}
	offered := j.Agent.Transports
	if len(offered) == 0 {
		offered = []ferry.Transport{ferry.Shm(), ferry.TCP()}
	}
	if slices.ContainsFunc(offered, func(t ferry.Transport) bool { return hook.Follow(t) == nil }) {
		return nil // NewAgent refuses it
	}
	lacking := errs.New(errs.ErrNotFound, "%s is %s, and names a transport that the program does not list in Config.Agent.Transports",
		launch.TransportVariable, strings.Join(j.transports, ","))
	chosen, usable := make([]ferry.Transport, len(j.transports)), false
	for i, name := range j.transports {
		if at := slices.IndexFunc(offered, func(t ferry.Transport) bool { return hook.Follow(t).Name() == name }); at >= 0 {
			chosen[i], usable = offered[at], true
		} else {
			hook.Point[transport.Transport](&chosen[i], transport.Broken{Named: name, Cause: lacking})
		}
	}
	if !usable {
		return lacking
	}
	j.Agent.Transports = chosen
	return nil
}
