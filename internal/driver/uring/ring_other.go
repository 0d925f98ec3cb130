//go:build !linux

package uring

import "errors"

// Do always fails.
func Do(bool, []Op) error { return errors.New("this system has no io_uring") }
