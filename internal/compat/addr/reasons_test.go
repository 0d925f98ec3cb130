package addr

import (
	"fmt"
	"testing"
)

func TestReasonsAreNewOnceAndBounded(t *testing.T) {
	var reasons Reasons
	if reasons.IsNew(nil) {
		t.Error("no reason is a new one")
	}
	for round := range 2 {
		for i := range maxReasons + 1 {
			if got := reasons.IsNew(fmt.Errorf("reason %d", i)); got != (round == 0 && i < maxReasons) {
				t.Errorf("in round %d, whether reason %d is new is %v", round, i, got)
			}
		}
	}
}
