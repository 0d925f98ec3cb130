package group

import (
	"fmt"

	"github.com/ferry-xfer/ferry/internal/group/collective"
)

// ErrMismatch means that ranks have asked for different collectives. The error says what two of them asked
// for. The other kinds of error are package ferry's.
var ErrMismatch = collective.ErrMismatch

// failed names the operation that met err, if there is one.
func failed(err error, operation string) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("ferry: %s: %w", operation, err)
}
