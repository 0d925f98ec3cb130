package group

import (
	"testing"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// launched returns two ranks' settings, as a launcher that sets FERRY_TRANSPORT gives them.
func launched(t *testing.T, names string, programs ...ferry.Transport) []Config {
	configs := overShm.configs(t, 2)
	for name, value := range map[string]string{
		"FERRY_RANK": "0", "FERRY_SIZE": "2", "FERRY_ROOT": configs[0].Root, "FERRY_SECRET": string(secret), "FERRY_TRANSPORT": names,
	} {
		t.Setenv(name, value)
	}
	for rank := range configs {
		configs[rank] = Must(FromEnv())
		configs[rank].Rank, configs[rank].Agent.Transports = rank, programs
	}
	return configs
}

func TestTheLauncherChoosesAmongTheProgramsTransports(t *testing.T) {
	for _, configs := range [][]Config{launched(t, "tcp"), launched(t, " TCP, shm,"), launched(t, "tcp,shm", ferry.Shm(), ferry.TCP())} {
		if g := joinAll(t, configs)[0]; g.Path(1) != "tcp" || g.Fallback(1) != nil {
			t.Errorf("%q: the path is %s: %v", configs[0].transports, g.Path(1), g.Fallback(1))
		}
	}
	WantError(t, joinAll(t, launched(t, "rdma,tcp"))[0].Fallback(1), nil, "rdma", "does not list")

	for _, configs := range [][]Config{launched(t, "rdma"), launched(t, "tcp", ferry.Shm())} {
		wantAll(t, failToJoin(t, configs, Join), ferry.ErrNotFound, "FERRY_TRANSPORT is", "does not list")
	}
	for _, names := range []string{"mail", ",", "tcp,tcp"} {
		t.Setenv("FERRY_TRANSPORT", names)
		WantError(t, ErrOf(FromEnv()), ferry.ErrRange, "FERRY_TRANSPORT=")
	}
}
