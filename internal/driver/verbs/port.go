package verbs

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/nic"
)

// A port is what queryPorts found out.
type port struct {
	device     string
	handle     uintptr // valid while the list of NICs is, or the NIC is open
	number     uint8
	limits     ibvDeviceAttr
	link       ibvPortAttr
	pci        string
	directPCI  string // of its Data Direct function, if any
	gid        gid
	subnet     netip.Prefix
	class      uint8
	partitions partitions // on InfiniBand
	unusable   error
}

func (p port) name() string {
	if p.limits.physPortCnt > 1 {
		return fmt.Sprintf("%s:%d", p.device, p.number)
	}
	return p.device
}

func (p port) sysfs() string { return "/sys/class/infiniband/" + p.device }

func (p port) ethernet() bool { return p.link.linkLayer == linkEthernet }

// These decode a port's width and speed, as the InfiniBand specification numbers them.
var (
	lanes       = map[uint8]float64{1: 1, 2: 4, 4: 8, 8: 12, 16: 2}
	gbpsPerLane = map[uint8]float64{1: 2.5, 2: 5, 4: 10, 8: 10, 16: 14, 32: 25, 64: 50, 128: 100}
)

func (p port) gbps() float64 { return lanes[p.link.activeWidth] * gbpsPerLane[p.link.activeSpeed] }

func (p port) detail() string {
	if p.unusable != nil {
		return p.unusable.Error()
	}
	where := fmt.Sprintf("InfiniBand, LID %d", p.link.lid)
	if p.ethernet() {
		where = fmt.Sprintf("GID %s, traffic class %d", p.gid, p.class)
	}
	return fmt.Sprintf("%g Gb/s, MTU %d, %s", p.gbps(), 128<<p.link.activeMTU, where)
}

func listDevices() (handles []uintptr, free func(), err error) {
	var count int32
	list, err := getDeviceList.create(uintptr(unsafe.Pointer(&count)))
	if err != nil {
		return nil, nil, err
	}
	return unsafe.Slice(at[uintptr](list), count), func() { freeDeviceList.call(list) }, nil
}

// queryPorts returns a NIC's ports. One that cannot be asked counts as a single port that is unusable.
func queryPorts(handle uintptr, options Options) []port {
	found := at[ibvDevice](handle)
	p := port{device: unix.ByteSliceToString(found.name[:]), handle: handle, number: 1}
	unusable := func(why error) []port {
		p.unusable = why
		return []port{p}
	}
	if err := checkTransport(found.transportType); err != nil {
		return unusable(err)
	}
	if len(options.Devices) > 0 && !slices.ContainsFunc(options.Devices, func(name string) bool {
		return name == p.device || strings.HasPrefix(name, p.device+":")
	}) {
		return unusable(errors.New("not asked for")) // opening a NIC is slow
	}
	context, err := openDevice.create(handle)
	if err != nil {
		return unusable(err)
	}
	defer closeDevice.call(context)
	if err := queryDevice.do(context, uintptr(unsafe.Pointer(&p.limits))); err != nil {
		return unusable(err)
	}
	p.pci, p.directPCI = nic.PCIAddress(p.sysfs()), directFunction(context)
	ports := make([]port, p.limits.physPortCnt)
	for i := range ports {
		ports[i] = p
		ports[i].number = uint8(i + 1)
		ports[i].unusable = ports[i].query(context, options)
	}
	return ports
}

func checkTransport(transport int32) error {
	switch transport {
	case transportIB:
		return nil
	case transportIWARP:
		return errors.New("iWARP connects only through its connection manager, and cannot write with an immediate")
	}
	return errors.New("it has no reliable connections; EFA and usNIC work through libfabric")
}

func (p *port) query(context uintptr, options Options) (err error) {
	if err := queryPort.do(context, uintptr(p.number), uintptr(unsafe.Pointer(&p.link))); err != nil {
		return err
	}
	switch p.link.state {
	case portActive:
		p.gid, err = chooseGID(p.gidTable(context), options.GID)
		p.subnet, p.class = p.gid.subnet(), p.trafficClass(options, p.sysfs())
		if !p.ethernet() {
			p.partitions = bestPartitions(p.partitionTable(context))
		}
		return err
	case portInitializing, portArmed:
		return errNotActive
	}
	return errPortDown
}

var (
	errNotActive = errors.New("the port is up but not active: no subnet manager has set it up")
	errPortDown  = errors.New("the port is down")
)

// inactive reports whether the port is unusable only until it comes up.
func (p port) inactive() bool {
	return errors.Is(p.unusable, errPortDown) || errors.Is(p.unusable, errNotActive)
}

// gidTable leaves out the entries that are empty, or that belong to another network namespace.
func (p *port) gidTable(context uintptr) (table []gid) {
	const usableIndexes = 256 // a path names its source in one byte
	interfaces, _ := net.Interfaces()
	for index := range min(int(p.link.gidTblLen), usableIndexes) {
		var entry ibvGIDEntry
		if queryGID.do(context, uintptr(p.number), uintptr(index), uintptr(unsafe.Pointer(&entry)), 0, unsafe.Sizeof(entry)) != nil {
			continue
		}
		g := gid{index: index, kind: gidKind(entry.gidType), ip: netip.AddrFrom16(entry.gid)}
		if i := slices.IndexFunc(interfaces, func(i net.Interface) bool { return i.Index == int(entry.ndevIfindex) }); i >= 0 {
			g.netdev = interfaces[i].Name
		}
		if !g.ip.IsUnspecified() {
			table = append(table, g)
		}
	}
	return table
}
