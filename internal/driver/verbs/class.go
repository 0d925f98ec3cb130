package verbs

import (
	"fmt"
	"os"
)

// usualClass is DSCP 26 with ECN, which networks that follow NVIDIA's advice keep lossless. It is UCX's default too.
const usualClass = 106

// trafficClass returns the class of the port's packets. An administrator may have set one for the whole port, in the
// device's directory in sysfs.
func (p port) trafficClass(options Options, directory string) uint8 {
	if options.TrafficClass != 0 || options.BestEffort || p.gid.kind != roceV2 {
		return options.TrafficClass
	}
	var class uint8
	text, _ := os.ReadFile(fmt.Sprintf("%s/tc/%d/traffic_class", directory, p.number))
	if _, err := fmt.Sscanf(string(text), "Global tclass=%d", &class); err != nil {
		return usualClass
	}
	return class
}
