package wire

// Every agent lets its peers read a share of zeros.
const (
	ProbeName = "\x00probe"
	ProbeID   = 0x65626f7270 // "probe"
	ProbeSize = 64 << 20
)
