package ofi

import (
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/test/nictest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestLoadingLeavesTheProcessAsItWas(t *testing.T) {
	t.Setenv("HFI_BACKTRACE", "1") // has libpsm2 install handlers as it loads
	t.Setenv("FI_MR_CACHE_MAX_COUNT", "5")
	if !beforeLoading(t) {
		return
	}
	before := nictest.SignalHandlers()
	needLibrary(t)
	if !slices.Equal(nictest.SignalHandlers(), before) {
		t.Error("a signal handler was replaced")
	}
	if _, set := os.LookupEnv("FI_UNIVERSE_SIZE"); set || os.Getenv("FI_MR_CACHE_MAX_COUNT") != "5" {
		t.Error("a setting was left in the environment")
	}
}

func TestAProvidersThreadMayTakeASignal(t *testing.T) {
	t.Setenv("FI_OFI_RXM_DATA_AUTO_PROGRESS", "1")
	if !beforeLoading(t) {
		return
	}
	d := openOne(t, Options{Provider: "tcp;ofi_rxm"})
	defer func() { Check(t, d.Close()) }()
	threads := func() []string { return Must(filepath.Glob("/proc/self/task/*")) }
	before := threads()
	q := Must(d.NewQueue(nil))
	defer func() { Check(t, q.Close()) }()
	started := slices.DeleteFunc(threads(), func(thread string) bool { return slices.Contains(before, thread) })
	if len(started) == 0 {
		t.Fatal("the provider started no thread")
	}
	caught := make(chan os.Signal, 1)
	signal.Notify(caught, unix.SIGTERM)
	defer signal.Stop(caught)
	for _, thread := range started {
		Check(t, unix.Tgkill(os.Getpid(), Must(strconv.Atoi(filepath.Base(thread))), unix.SIGTERM))
		Await(t, caught, "the signal")
	}
}

func TestNICWithACacheThatOthersStartedIsRefused(t *testing.T) {
	nictest.NeedNIC(t)
	t.Setenv("IPATH_NO_BACKTRACE", "1")
	if !beforeLoading(t) {
		return
	}
	settings = nil // so the library starts as it would for anyone else
	WantError(t, ErrOf(Open(Options{Provider: "verbs;ofi_rxm"})), errCache)
}
