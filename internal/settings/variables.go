package settings

import (
	"fmt"
	"strings"

	"github.com/ferry-xfer/ferry/internal/group/launch"
)

// The names of the variables. Package launch has those of a rank, so that package group need not link this one.
const (
	Listen         = "FERRY_LISTEN"
	Advertise      = "FERRY_ADVERTISE"
	Interfaces     = launch.InterfacesVariable
	Secret         = launch.SecretVariable
	Encryption     = launch.EncryptionVariable
	TLSCA          = launch.TLSCAVariable
	TLSCert        = launch.TLSCertVariable
	TLSKey         = launch.TLSKeyVariable
	SocketDir      = "FERRY_SOCKET_DIR"
	PeerTimeout    = launch.PeerTimeoutVariable
	LogLevel       = "FERRY_LOG_LEVEL"
	Transport      = "FERRY_TRANSPORT"
	RDMADevices    = "FERRY_RDMA_DEVICES"
	GID            = "FERRY_RDMA_GID"
	TrafficClass   = "FERRY_RDMA_TRAFFIC_CLASS"
	ServiceLevel   = "FERRY_RDMA_SERVICE_LEVEL"
	RDMAQueues     = "FERRY_RDMA_QUEUES"
	FabricProvider = "FERRY_FABRIC_PROVIDER"
	FabricDevices  = "FERRY_FABRIC_DEVICES"
	UCXDevices     = "FERRY_UCX_DEVICES"
	EtcdEndpoints  = "FERRY_ETCD_ENDPOINTS"
	EtcdPrefix     = "FERRY_ETCD_PREFIX"
	EtcdUser       = "FERRY_ETCD_USER"
	EtcdPassword   = "FERRY_ETCD_PASSWORD"
	EtcdCA         = "FERRY_ETCD_CA_FILE"
	EtcdCert       = "FERRY_ETCD_CERT_FILE"
	EtcdKey        = "FERRY_ETCD_KEY_FILE"
)

type variable struct {
	name, meaning string
	read          func(s *Settings, value string) error // nil if package launch reads it
	needs         []string                              // others that must be set with it
	field         string                                // of ferry.Config, if the agent checks it
	verbatim      bool                                  // white space is part of the value
	private       bool                                  // no error shows the value
}

// variables are read in this order.
var variables = []variable{
	{
		name: Listen, meaning: "HOST:PORT to listen on, or :PORT for every interface. The default is any port on loopback",
		read: readListen,
	},
	{
		name: Advertise, meaning: "Where peers should dial: each HOST or HOST:PORT, with commas between. The default is where it listens",
		read: readAdvertise, field: "Advertise",
	},
	{
		name: Interfaces, meaning: "The interfaces for TCP, such as eth1,eth2 or ens*. With encryption, the default is those on a subnet of the peer's",
		read: readInterfaces, field: "Interfaces",
	},
	{
		name: Secret, meaning: "At least 16 bytes. Lets those who have the same one connect by HOST:PORT or name, from any host",
		read: readSecret, verbatim: true, private: true,
	},
	{
		name: Encryption, meaning: "Where to ask for TLS on TCP: auto (unless the peer is on loopback), on or off. The default is auto",
		read: readEncryption, field: "Encryption",
	},
	{
		name: TLSCA, meaning: "A PEM file of the authorities whose certificates let a peer in. Every peer then needs one",
		read: tlsOwner(agentTLS).readAuthorities, needs: []string{TLSCert, TLSKey},
	},
	{
		name: TLSCert, meaning: "A PEM file of the certificate to show to peers. It must name the host that they dial",
		read: tlsOwner(agentTLS).readCertificate, needs: []string{TLSCA, TLSKey},
	},
	{
		name: TLSKey, meaning: "A PEM file of that certificate's private key",
		read: tlsOwner(agentTLS).readKey, needs: []string{TLSCA, TLSCert}, private: true,
	},
	{
		name: SocketDir, meaning: "A directory that the containers of one host share, so that they can use shared memory",
		read: readSocketDir, field: "SocketDir",
	},
	{
		name: PeerTimeout, meaning: "The silence after which a peer is lost, such as 30s or 2m. A bare number is seconds. The default is 10s, 150s in the package nixl, and 30s in mooncake",
		read: readPeerTimeout,
	},
	{
		name: LogLevel, meaning: "debug, info, warn, error or off. The default is warn for serve and in C, the level of the logger in Python, and otherwise off",
		read: readLogLevel,
	},
	{
		name: Transport, meaning: transportChoices + ". The default is shm,tcp",
		read: readTransport,
	},
	{
		name: RDMADevices, meaning: "The NICs of rdma: each NAME or NAME:PORT, with commas between. The default is every active port of the fastest kind",
		read: readRDMADevices,
	},
	{
		name: GID, meaning: "The index of the address that each port uses. The default prefers RoCE v2 and a routable address",
		read: readGID,
	},
	{
		name: TrafficClass, meaning: "The traffic class of RoCE packets, from 0 to 255. On RoCE v2 the default is the port's own, or else 106",
		read: readTrafficClass,
	},
	{
		name: ServiceLevel, meaning: "The service level of packets, from 0 to 15. The default is 0",
		read: readServiceLevel,
	},
	{
		name: RDMAQueues, meaning: "The data queues between each pair of NICs in use, from 1 to 8. The default is 1",
		read: readRDMAQueues,
	},
	{
		name: FabricProvider, meaning: "libfabric's provider, such as efa. The default is the first that has a NIC",
		read: readProvider,
	},
	{
		name: FabricDevices, meaning: "That provider's domains, with commas between. The default is all",
		read: readFabricDevices,
	},
	{
		name: UCXDevices, meaning: "UCX's devices, such as mlx5_0:1 or eth0, with commas between. The default is UCX_NET_DEVICES",
		read: readUCXDevices,
	},
	{
		name: EtcdEndpoints, meaning: "etcd's members: each HOST:PORT, http://HOST:PORT or https://HOST:PORT, with commas between",
		read: readEndpoints,
	},
	{
		name: EtcdPrefix, meaning: "What Ferry's keys in etcd start with, to keep deployments apart",
		read: readPrefix, needs: []string{EtcdEndpoints},
	},
	{
		name: EtcdUser, meaning: "The user to log in to etcd as",
		read: readUser, needs: []string{EtcdEndpoints, EtcdPassword}, private: true, // etcdctl takes USER:PASSWORD
	},
	{
		name: EtcdPassword, meaning: "That user's password",
		read: readPassword, needs: []string{EtcdEndpoints, EtcdUser}, verbatim: true, private: true,
	},
	{
		name: EtcdCA, meaning: "A PEM file of the authorities to trust for etcd. It turns TLS on. The default is the system's",
		read: tlsOwner(etcdTLS).readAuthorities, needs: []string{EtcdEndpoints},
	},
	{
		name: EtcdCert, meaning: "A PEM file of the certificate to show to etcd. It turns TLS on",
		read: tlsOwner(etcdTLS).readCertificate, needs: []string{EtcdEndpoints, EtcdKey},
	},
	{
		name: EtcdKey, meaning: "A PEM file of that certificate's private key",
		read: tlsOwner(etcdTLS).readKey, needs: []string{EtcdEndpoints, EtcdCert}, private: true, // it may be the key, not its path
	},
	{name: launch.RankVariable, meaning: "This process's rank, from 0. ferry run sets it"},
	{name: launch.SizeVariable, meaning: "The number of ranks. ferry run sets it"},
	{name: launch.RootVariable, meaning: "Where the ranks meet: HOST:PORT of rank 0, the absolute path of a socket, or a name in etcd. ferry run sets it"},
}

// Help describes every variable.
func Help() string {
	var text strings.Builder
	for _, v := range variables {
		fmt.Fprintf(&text, "  %s\n      %s\n", v.name, v.meaning)
	}
	return text.String()
}

// invalid names the variable. It quotes only what cannot be a misplaced secret:
// a URL with a password, a second assignment, or what a file holds.
func (v variable) invalid(value string, cause error) error {
	if v.private || len(value) > 120 || strings.ContainsAny(value, "@=\n") {
		return fmt.Errorf("%s: %w", v.name, cause)
	}
	return fmt.Errorf("%s=%q: %w", v.name, value, cause)
}
