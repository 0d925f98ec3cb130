// Package etcd lets agents find each other by name, through an etcd cluster.
//
//	dir, err := etcd.Open(ctx, etcd.Config{Endpoints: []string{"etcd-0:2379", "etcd-1:2379", "etcd-2:2379"}})
//	agent, err := ferry.NewAgent("decode-3", ferry.Config{Listen: ":7000", Secret: secret, Directory: dir})
//	peer, err := agent.Connect(ctx, "prefill-1")
//
// An agent is listed under a lease for as long as it lives, and puts its entry back if etcd loses it. Only
// finding a peer needs etcd: connected peers carry on without it.
//
// The entry of an agent that has a secret or TLS holds no credential. That of any other holds a key, so
// whoever can read the entry can connect: from any host if etcd asks for a login or a certificate, and otherwise
// from the agent's own.
package etcd
