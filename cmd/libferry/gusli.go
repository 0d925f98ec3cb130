package main

// #include "exports.h"
import "C"

import (
	"context"

	"github.com/ferry-xfer/ferry/store/gusli"
)

//export ferry_open_gusli
func ferry_open_gusli(handle C.ferry_agent, address, id, cookie *C.const_char, access C.uint32_t, out *C.ferry_region) C.ferry_status {
	return call(func() error {
		return runSync(nonNull(out, "region"), openGUSLIWork(handle, address, id, cookie, access))
	})
}

//export ferry_begin_open_gusli
func ferry_begin_open_gusli(handle C.ferry_agent, address, id, cookie *C.const_char, access C.uint32_t, out *C.ferry_task) C.ferry_status {
	return call(func() error {
		return begin(out, abandonable("open GUSLI device", openGUSLIWork(handle, address, id, cookie, access)))
	})
}

func openGUSLIWork(handle C.ferry_agent, at, named, cookie *C.const_char, access C.uint32_t) work {
	a, address, id := lookUp[*agent](handle), text(at, "address"), text(named, "id")
	options := gusli.Options{Write: isWritable(access)}
	if cookie != nil {
		options.Cookie = text(cookie, "cookie")
	}
	return func(context.Context) (object, error) {
		device, err := gusli.Open(address, id, options)
		if err != nil {
			return nil, err
		}
		return attach(a, device)
	}
}
