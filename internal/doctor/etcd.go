package doctor

import (
	"context"
	"fmt"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/cp/location"
	"github.com/ferry-xfer/ferry/internal/settings"
)

func (e *exam) etcd(ctx context.Context) Result {
	endpoints := e.Settings.Endpoints()
	if endpoints == "" {
		return skipped(settings.EtcdEndpoints + " is not set")
	}
	var err error
	e.directory, err = e.Settings.OpenDirectory(ctx)
	if err != nil {
		return failed(err, "Most of etcd's members must be up, and reachable at those endpoints. If it wants a login, set "+
			settings.EtcdUser+" and "+settings.EtcdPassword+"; if TLS, "+settings.EtcdCA+", "+settings.EtcdCert+" and "+settings.EtcdKey+".")
	}
	if err := e.findSelf(ctx); err != nil {
		return failed(fmt.Errorf("%s=%s: %w", settings.EtcdEndpoints, endpoints, err),
			"The user must be allowed to read and write the keys under "+settings.EtcdPrefix+", and etcd must have room for them.")
	}
	return works("at %s, published an agent, connected to it by name and copied through it", endpoints)
}

func (e *exam) findSelf(ctx context.Context) error {
	config := e.Settings.Client(e.Log)
	config.Directory, config.SocketDir, config.Transports = e.directory, "", nil
	agent, err := ferry.NewAgent(location.UniqueName(agentName), config)
	if err != nil {
		return err
	}
	defer agent.Close()
	_, err = borrow(ctx, agent, agent, agent.Name())
	return err
}

func (e *exam) closeDirectory() {
	if e.directory != nil {
		_ = e.directory.Close() // the lease ends by itself
	}
}
