package main

// #include "exports.h"
import "C"

import (
	"context"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/mapref"
)

type share struct{ *ferry.Share }

func (*share) typeName() string { return "share" }

func (s *share) wait(timeout C.int64_t) error { return await(s.Done(), timeout) }

//export ferry_share_new
func ferry_share_new(handle C.ferry_agent, pieces C.ferry_list, access C.uint32_t, given *C.const_share_options, out *C.ferry_share) C.ferry_status {
	return call(func() error {
		nonNull(out, "share")
		opts := options(given)
		s, err := lookUp[*agent](handle).Share(lookUp[*list](pieces).List, ferry.ShareOptions{
			Name: C.GoString(opts.name), Access: ferry.Access(flags(access, C.FERRY_READ|C.FERRY_WRITE)), TTL: time.Duration(opts.ttl),
			Mappable: opts.mappable != 0,
		})
		if err != nil {
			return err
		}
		return newHandle(out, &share{s})
	})
}

//export ferry_share_renew
func ferry_share_renew(handle C.ferry_share, ttl C.int64_t) C.ferry_status {
	return call(func() error { return lookUp[*share](handle).Renew(time.Duration(ttl)) })
}

//export ferry_wait_unmapped
func ferry_wait_unmapped(pointer C.uint64_t, size, timeout C.int64_t) C.ferry_status {
	return call(func() error {
		if size < 0 {
			return errs.New(errs.ErrRange, "the size is negative")
		}
		ctx := context.Background()
		if timeout >= 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, time.Duration(timeout))
			defer cancel()
		}
		if !mapref.AwaitReleased(ctx, mapref.Range{Start: uint64(pointer), Size: uint64(size)}) {
			return errPending
		}
		return nil
	})
}
