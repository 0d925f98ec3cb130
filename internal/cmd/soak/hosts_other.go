//go:build !linux

package main

import (
	"context"
	"errors"
)

var errNoNamespaces = errors.New("--interfaces needs Linux")

func runInNamespaces(context.Context) error { return errNoNamespaces }

func hideNamespaces() error { return errNoNamespaces }
