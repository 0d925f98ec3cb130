package ofi

import (
	"os"
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestEFAIsMadeForkSafeUnlessTheUserHasChosen(t *testing.T) {
	choices := []string{"FI_EFA_FORK_SAFE", "FI_EFA_USE_HUGE_PAGE", "RDMAV_HUGEPAGES_SAFE"}
	for _, chosen := range append(choices, "none") {
		for _, name := range choices {
			t.Setenv(name, "0")
			if name != chosen {
				Check(t, os.Unsetenv(name))
			}
		}
		if got := startupEnvironment()["FI_EFA_FORK_SAFE"]; (got == "1") != (chosen == "none") {
			t.Errorf("with %s set, FI_EFA_FORK_SAFE becomes %q", chosen, got)
		}
	}
}
