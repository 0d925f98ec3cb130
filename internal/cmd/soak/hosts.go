package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"
)

// This file is the soak with --interfaces. The mesh is then two workers, each in a network namespace of its own, with
// some cables between them. One cable at a time fails.

// hostsVariable is set in the environment of the soak that has its own namespaces, and so of its workers.
const hostsVariable = "FERRY_SOAK_HOSTS"

const maxInterfaces = 8

func onHosts() bool { return os.Getenv(hostsVariable) != "" }

func ip(format string, args ...any) error {
	arguments := fmt.Sprintf(format, args...)
	if out, err := exec.Command("ip", strings.Fields(arguments)...).CombinedOutput(); err != nil {
		return fmt.Errorf("ip %s: %w: %s", arguments, err, out)
	}
	return nil
}

// The two ends of a cable have one hardware address and no ARP, so a cable swallows packets once either end has another.
const setHardwareAddress = "-n host%d link set cable%d address 02:00:00:00:00:%02x"

func makeHosts(cables int) error {
	err := errors.Join(ip("netns add host0"), ip("netns add host1"))
	for cable := 1; cable <= cables && err == nil; cable++ {
		err = ip("-n host0 link add cable%d type veth peer name cable%[1]d netns host1", cable)
		for host := range 2 {
			err = errors.Join(err, ip("-n host%d address add 10.%d.0.%d/24 dev cable%[2]d", host, cable, host+1),
				ip(setHardwareAddress+" arp off up", host, cable, cable))
		}
	}
	return err
}

// interfaceFaults may each last for longer than PeerTimeout, so only a failover keeps the peer.
func (s *soak) interfaceFaults() []faultKind {
	fault := func(set func(host, cable int, works bool) error) func(injection) time.Duration {
		return func(in injection) time.Duration {
			host, cable := in.random.IntN(2), 1+in.random.IntN(s.interfaces)
			err := set(host, cable, false)
			in.wait(0, 2)
			if err := errors.Join(err, set(host, cable, true)); err != nil {
				s.fail(err)
			}
			return 0
		}
	}
	return []faultKind{
		{"interface down", transient, fault(func(host, cable int, works bool) error {
			return ip("-n host%d link set cable%d %s", host, cable, map[bool]string{false: "down", true: "up"}[works])
		})},
		{"interface silent", transient, fault(func(host, cable int, works bool) error {
			return ip(setHardwareAddress, host, cable, map[bool]int{false: 0xff, true: cable}[works])
		})},
	}
}
