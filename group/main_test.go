package group

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// These make the test binary a rank.
const (
	roleVariable    = "FERRY_TEST_ROLE"
	settingVariable = "FERRY_TEST_SETTING"
)

func TestMain(m *testing.M) {
	role := os.Getenv(roleVariable)
	if role == "" {
		leaktest.Main(m)
	}
	if err := play(role); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func play(role string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 4*Patience)
	defer cancel()
	cfg := Must(FromEnv())
	if name := os.Getenv(settingVariable); name != "" {
		known := append([]setting{overFabric}, settings...)
		cfg.Agent = known[slices.IndexFunc(known, func(s setting) bool { return s.name == name })].agent()
	}
	g, err := Join(ctx, cfg)
	if err != nil {
		return err
	}
	roles := map[string]func(context.Context, *Group) error{
		"victim": beVictim, "oversubscribed": beOversubscribed, "member": beMember,
		"member twice": func(ctx context.Context, g *Group) error { return errors.Join(beMember(ctx, g), beMember(ctx, g)) },
	}
	return errors.Join(roles[role](ctx, g), g.Close())
}
