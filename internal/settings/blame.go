package settings

import (
	"errors"
	"fmt"
	"net"

	"github.com/ferry-xfer/ferry/internal/base/errs"
)

// Blame makes the error of starting an agent name the variable at fault. listenSource is the variable or the
// flag that gave the listen address, if any did.
func Blame(err error, listenSource string) error {
	if failure, ok := errors.AsType[*errs.FieldError](err); ok {
		for _, v := range variables {
			if v.field == failure.Field {
				return fmt.Errorf("%s: %w", v.name, err)
			}
		}
	}
	if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "listen" && listenSource != "" {
		return fmt.Errorf("%s: %w", listenSource, err)
	}
	return err
}
