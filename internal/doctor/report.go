package doctor

import "fmt"

// A Report is what was found. Scripts depend on its JSON names, which may be added to but not changed.
type Report struct {
	OK     bool     `json:"ok"` // no check has failed
	Checks []Result `json:"checks"`
	Peer   *Peer    `json:"peer"` // nil unless one was reached
}

// A Status is the outcome of a check.
type Status string

// The statuses.
const (
	Works   Status = "ok"
	Warning Status = "warning" // Ferry works without it
	Failed  Status = "failed"
	Skipped Status = "skipped"
)

// A Result is that of one check.
type Result struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	Detail string `json:"detail"` // what was done, or why it could not be
	Remedy string `json:"remedy"`
}

// A Peer is the path to one. The figures are zero if they could not be measured.
type Peer struct {
	Name      string  `json:"name"`
	Path      string  `json:"path"`
	Encrypted bool    `json:"encrypted"`
	Fallback  string  `json:"fallback"`
	Latency   float64 `json:"latency_p50_us"`
	Speed     float64 `json:"gbps"`
	ReadSize  int64   `json:"read_size"`
}

func works(format string, args ...any) Result {
	return Result{Status: Works, Detail: fmt.Sprintf(format, args...)}
}

func warning(cause error, remedy string) Result {
	return Result{Status: Warning, Detail: cause.Error(), Remedy: remedy}
}

func failed(cause error, remedy string) Result {
	return Result{Status: Failed, Detail: cause.Error(), Remedy: remedy}
}

func skipped(why string) Result { return Result{Status: Skipped, Detail: why} }

// absent is for hardware that a host need not have.
func absent(cause error, remedy string) Result {
	return Result{Status: Skipped, Detail: cause.Error(), Remedy: remedy}
}
