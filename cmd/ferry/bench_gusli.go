package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/pflag"

	"github.com/ferry-xfer/ferry/internal/bench/copybench"
	"github.com/ferry-xfer/ferry/store/gusli"
)

// gusliOffset is where nixlbench begins on a device, which spares its partition table.
const gusliOffset = 1 << 20

type gusliFlags struct {
	options gusli.Options
	offsets []int64
	cookies []string
}

func (g *gusliFlags) declare(flags *pflag.FlagSet) {
	flags.StringVar(&g.options.ClientName, "gusli_client_name", "", "the name in a server's log (default: ferry)")
	flags.IntVar(&g.options.MaxRequests, "gusli_max_simultaneous_requests", 32, "requests in flight to each server")
	flags.Int64SliceVar(&g.offsets, "gusli_device_byte_offsets", nil, "where each server's device is used from, with commas between (default: 1 MiB)")
	flags.StringSliceVar(&g.cookies, "gusli_device_security", nil, "each server's cookie, with commas between (default: sec=0x3)")
}

// devices reads --device_list. Devices of types F and K are files, as with --backend POSIX.
func (g *gusliFlags) devices(list string, files *copybench.Files, config *copybench.Config, given givenFlags) (*copybench.Files, error) {
	given.noEffect("with --backend GUSLI, which takes --device_list", "filepath", "filenames", "num_files")
	files.Names = nil
	for i, entry := range strings.Split(list, ",") {
		parts := strings.SplitN(strings.TrimSpace(entry), ":", 3)
		switch {
		case len(parts) == 3 && (parts[1] == "F" || parts[1] == "K"):
			files.Names = append(files.Names, parts[2])
		case len(parts) == 3 && parts[1] == "N":
			device := copybench.GUSLIDevice{ID: parts[0], Address: parts[2], Options: g.options}
			device.Options.Offset = gusliOffset
			if i < len(g.offsets) {
				device.Options.Offset = g.offsets[i]
			}
			if i < len(g.cookies) {
				device.Options.Cookie = g.cookies[i]
			}
			files.Servers = append(files.Servers, device)
		default:
			return nil, fmt.Errorf("--backend GUSLI needs ID:TYPE:PATH in --device_list, with a type of F, K or N, and not %q", entry)
		}
	}
	files.Label, files.Count = "GUSLI", int64(cmp.Or(len(files.Servers), len(files.Names)))
	switch {
	case len(files.Servers) == 0:
		given.ignore("on devices of types F and K, which Ferry reaches through the kernel",
			"gusli_client_name", "gusli_max_simultaneous_requests", "gusli_device_byte_offsets", "gusli_device_security")
		files.Direct = true
	case len(files.Names) > 0:
		return nil, errors.New("--device_list cannot mix type N with F or K")
	case config.Op == "WRITE" && !given.Changed("op_type"):
		return nil, errors.New("a WRITE would destroy what the devices hold; give --op_type WRITE to allow that, or --op_type READ")
	}
	return files, nil
}
