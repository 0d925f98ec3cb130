package settings

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/transport/rails"
	"github.com/ferry-xfer/ferry/transport/fabric"
	"github.com/ferry-xfer/ferry/transport/rdma"
	"github.com/ferry-xfer/ferry/transport/ucx"
)

// The names of the transports, which are those of their paths too.
const (
	Shm    = "shm"
	TCP    = "tcp"
	RDMA   = "rdma"
	Fabric = "fabric"
	UCX    = "ucx"
)

const transportChoices = "shm, tcp, rdma, fabric or ucx, or several in order of preference, with commas between"

// TransportUsage describes every --transport flag.
const TransportUsage = transportChoices + " (default: " + Transport + ", or shm,tcp)"

// transportSettings make no use of a library until an agent starts.
type transportSettings struct {
	names  []string
	rdma   rdma.Options
	fabric fabric.Options
	ucx    ucx.Options
}

// Paths is for programs that have no other settings. It reads only the variables about transports, encryption and the
// peer timeout, and names, unless it is empty, beats FERRY_TRANSPORT.
func Paths(names string, getenv func(name string) string) (ferry.Config, error) {
	s, err := ReadWith(names, func(name string) string {
		if slices.Contains([]string{Transport, Encryption, PeerTimeout, UCXDevices}, name) || strings.HasPrefix(name, "FERRY_RDMA_") || strings.HasPrefix(name, "FERRY_FABRIC_") {
			return getenv(name)
		}
		return ""
	})
	if err != nil {
		return ferry.Config{}, err
	}
	return s.agent, nil
}

// TransportNames returns those that were asked for, in order, or nil if the choice is left to the library.
func (s *Settings) TransportNames() []string { return slices.Clone(s.transports.names) }

// RDMAOptions returns what the variables say about transport/rdma, whether or not it was asked for.
func (s *Settings) RDMAOptions() rdma.Options { return s.transports.rdma }

// FabricOptions is RDMAOptions for transport/fabric.
func (s *Settings) FabricOptions() fabric.Options { return s.transports.fabric }

// UCXOptions is RDMAOptions for transport/ucx.
func (s *Settings) UCXOptions() ucx.Options { return s.transports.ucx }

var makeTransport = map[string]func(*transportSettings) ferry.Transport{
	Shm:    func(*transportSettings) ferry.Transport { return ferry.Shm() },
	TCP:    func(*transportSettings) ferry.Transport { return ferry.TCP() },
	RDMA:   func(t *transportSettings) ferry.Transport { return rdma.New(t.rdma) },
	Fabric: func(t *transportSettings) ferry.Transport { return fabric.New(t.fabric) },
	UCX:    func(t *transportSettings) ferry.Transport { return ucx.New(t.ucx) },
}

func (t *transportSettings) chosen() (transports []ferry.Transport) {
	for _, name := range t.names {
		transports = append(transports, makeTransport[name](t))
	}
	return transports
}

func readTransport(s *Settings, value string) (err error) {
	names := items(strings.ToLower(value))
	if len(names) == 0 || slices.ContainsFunc(names, func(name string) bool { return makeTransport[name] == nil }) {
		return errors.New("it must be " + transportChoices)
	}
	s.transports.names, err = distinct(names)
	return err
}

func readRDMADevices(s *Settings, value string) (err error) {
	s.transports.rdma.Devices, err = distinct(items(value))
	return err
}

func readGID(s *Settings, value string) error {
	index, err := numberUpTo(math.MaxUint8, value)
	s.transports.rdma.GIDIndex = new(int(index))
	return err
}

func readTrafficClass(s *Settings, value string) (err error) {
	s.transports.rdma.TrafficClass, err = numberUpTo(math.MaxUint8, value)
	s.transports.rdma.BestEffort = s.transports.rdma.TrafficClass == 0
	return err
}

func readServiceLevel(s *Settings, value string) (err error) {
	s.transports.rdma.ServiceLevel, err = numberUpTo(15, value)
	return err
}

func readRDMAQueues(s *Settings, value string) error {
	queues, err := strconv.Atoi(value)
	if err != nil || queues < 1 || queues > rails.MaxQueues {
		return fmt.Errorf("it must be a number from 1 to %d", rails.MaxQueues)
	}
	s.transports.rdma.Queues = queues
	return nil
}

func readProvider(s *Settings, value string) error {
	s.transports.fabric.Provider = value
	return nil
}

func readFabricDevices(s *Settings, value string) (err error) {
	s.transports.fabric.Devices, err = distinct(items(value))
	return err
}

func readUCXDevices(s *Settings, value string) (err error) {
	s.transports.ucx.Devices, err = distinct(items(value))
	return err
}

func distinct(names []string) ([]string, error) {
	if len(names) == 0 {
		return nil, errors.New("it names nothing")
	}
	for i, name := range names {
		if slices.Contains(names[:i], name) {
			return nil, errors.New("it has the same name twice")
		}
	}
	return names, nil
}

func numberUpTo(most uint8, text string) (uint8, error) {
	n, err := strconv.ParseUint(text, 10, 8)
	if err != nil || uint8(n) > most {
		return 0, fmt.Errorf("it must be a number from 0 to %d", most)
	}
	return uint8(n), nil
}
