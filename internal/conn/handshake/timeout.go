package handshake

import (
	"errors"
	"regexp"
	"strings"
	"time"
)

// maxWrittenTimeout leaves room for the multiples that an agent takes of it.
const maxWrittenTimeout = 365 * 24 * time.Hour

// PeerTimeoutForms says what ParsePeerTimeout takes.
const PeerTimeoutForms = "a time from 10ms to a year, such as 30s or 2m, or a number of seconds"

// spelledUnit matches a unit with the spaces around it. One of its groups has the short form, or its two letters.
var spelledUnit = regexp.MustCompile(`\s*(?:(m)(s)|(s)(?:ec(?:ond)?s?)?|(m)(?:in(?:ute)?s?)?|(h)(?:(?:ou)?rs?)?)\s*`)

// ParsePeerTimeout reads a time as people write it.
func ParsePeerTimeout(text string) (time.Duration, error) {
	text = spelledUnit.ReplaceAllString(strings.ToLower(text), "$1$2$3$4$5")
	if !strings.ContainsAny(text, "hms") {
		text += "s"
	}
	timeout, err := time.ParseDuration(text)
	if err != nil || timeout < MinPeerTimeout || timeout > maxWrittenTimeout {
		return 0, errors.New("it must be " + PeerTimeoutForms)
	}
	return timeout, nil
}
