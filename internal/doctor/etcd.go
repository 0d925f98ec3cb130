package doctor

import (
	"context"
	"fmt"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/cp/location"
	"github.com/ferry-xfer/ferry/internal/settings"
)

func (ch *checker) etcd(ctx context.Context) Result {
	endpoints := ch.Settings.Endpoints()
	if endpoints == "" {
		return skipped(settings.EtcdEndpoints + " is not set")
	}
	var err error
	ch.directory, err = ch.Settings.OpenDirectory(ctx)
	if err != nil {
		return failed(err, "Most of etcd's members must be up, and reachable at those endpoints. If it wants a login, set "+
			settings.EtcdUser+" and "+settings.EtcdPassword+"; if TLS, "+settings.EtcdCA+", "+settings.EtcdCert+" and "+settings.EtcdKey+".")
	}
	if err := ch.findSelf(ctx); err != nil {
		return failed(fmt.Errorf("%s=%s: %w", settings.EtcdEndpoints, endpoints, err),
			"The user must be allowed to read and write the keys under "+settings.EtcdPrefix+", and etcd must have room for them.")
	}
	return works("at %s, published an agent, connected to it by name and copied through it", endpoints)
}

func (ch *checker) findSelf(ctx context.Context) error {
	config := ch.Settings.Client(ch.Log)
	config.Directory, config.SocketDir, config.Transports = ch.directory, "", nil
	agent, err := ferry.NewAgent(location.UniqueName(agentName), config)
	if err != nil {
		return err
	}
	defer agent.Close()
	_, err = throughShare(ctx, agent, agent, agent.Name())
	return err
}

func (ch *checker) closeDirectory() {
	if ch.directory != nil {
		_ = ch.directory.Close() // the lease ends by itself
	}
}
