package openmpi

import (
	"log"
	"os"
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
)

func TestMain(m *testing.M) {
	if len(os.Args) == 4 && os.Args[1] == interpretCommand {
		if err := interpret(os.Args[2], os.Args[3]); err != nil {
			log.Fatal(err)
		}
		return
	}
	leaktest.Main(m)
}
