package nixl

import (
	"strconv"
	"strings"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/compat/addr"
	"github.com/ferry-xfer/ferry/store/gusli"
)

// gusliPrefix begins the text of a device that a GUSLI server has. The rest is "ro|rw ADDRESS COOKIE MAX_REQUESTS CLIENT_NAME".
const gusliPrefix = "gusli:"

func openGUSLI(row addr.Row, text string, size int64) (_ ferry.Store, source any, err error) {
	fields := strings.SplitN(text, " ", 5)
	if len(fields) < 5 {
		return nil, nil, errs.New(errs.ErrRange, "a GUSLI device is chosen by the back end's config_file")
	}
	options := gusli.Options{Write: fields[0] == "rw", Cookie: fields[2], ClientName: fields[4]}
	options.MaxRequests, err = strconv.Atoi(fields[3])
	if err != nil {
		return nil, nil, errs.New(errs.ErrRange, "max_num_simultaneous_requests is %q, which is not a number", fields[3])
	}
	if row.Len > 0 { // a device cannot grow
		options.Size = size
	}
	device, err := gusli.Open(fields[1], strconv.FormatUint(row.Device, 10), options)
	if err != nil {
		return nil, nil, err
	}
	return device, [2]string{fields[0], fields[1]}, nil
}
