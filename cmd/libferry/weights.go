package main

// #include "exports.h"
import "C"

import (
	"context"

	"github.com/ferry-xfer/ferry/etcd"
	"github.com/ferry-xfer/ferry/weights"
)

type (
	publisher  struct{ *weights.Publisher }
	version    struct{ *weights.Version }
	subscriber struct{ *weights.Subscriber }
)

func (*publisher) typeName() string  { return "publisher" }
func (*version) typeName() string    { return "version" }
func (*subscriber) typeName() string { return "subscriber" }

func (v *version) property(which C.int32_t) any {
	if which == C.FERRY_STEP {
		return v.Step()
	}
	return nil
}

func (s *subscriber) property(which C.int32_t) any {
	if which != C.FERRY_STEP {
		return nil
	}
	if step, ok := s.Step(); ok {
		return step
	}
	return int64(-1)
}

// texts copies an array of strings.
func texts(first **C.char, count C.int64_t, name string) (copies []string) {
	for _, given := range array(first, count, name) {
		copies = append(copies, text(given, "one of the "+name))
	}
	return copies
}

func (a *agent) discovery(opts C.const_weights_options) weights.Discovery {
	d := weights.Discovery{Seeds: texts(opts.seeds, opts.seed_count, "seeds")}
	if directory, ok := a.directory.(*etcd.Directory); ok && len(d.Seeds) == 0 {
		d.Find = directory.Names
	}
	return d
}

//export ferry_describe
func ferry_describe(handle C.ferry_agent, cName *C.const_char, given *C.const_weights_options, out *C.ferry_task) C.ferry_status {
	return call(func() error {
		a, name := lookUp[*agent](handle), text(cName, "name")
		discovery := a.discovery(options(given))
		return begin(out, func(ctx context.Context) (object, error) {
			tensors, err := weights.Describe(ctx, a.Agent, name, discovery)
			return reportOfTensors(tensors), err
		})
	})
}

//export ferry_publisher_new
func ferry_publisher_new(handle C.ferry_agent, name *C.const_char, tensors C.ferry_model, given *C.const_weights_options, out *C.ferry_publisher) C.ferry_status {
	return call(func() error {
		a, m, opts := lookUp[*agent](handle), lookUp[*model](tensors), options(given)
		nonNull(out, "publisher")
		p, err := weights.NewPublisher(a.Agent, text(name, "name"), m.Model, weights.PublisherConfig{
			Discovery: a.discovery(opts), Rank: int(opts.rank), Ranks: int(opts.ranks),
			Frozen: texts(opts.frozen, opts.frozen_count, "frozen names"), HashStores: opts.hash_stores != 0, Mappable: opts.mappable != 0,
		})
		if err != nil {
			return err
		}
		return newHandle(out, &publisher{p})
	})
}

//export ferry_publish
func ferry_publish(handle C.ferry_publisher, step C.int64_t, out *C.ferry_task) C.ferry_status {
	return call(func() error {
		p := lookUp[*publisher](handle)
		return begin(out, func(ctx context.Context) (object, error) {
			v, err := p.Publish(ctx, int64(step))
			return &version{v}, err
		})
	})
}

//export ferry_await_subscribers
func ferry_await_subscribers(handle C.ferry_version, atLeast C.int64_t, out *C.ferry_task) C.ferry_status {
	return call(func() error {
		v := lookUp[*version](handle)
		return begin(out, func(ctx context.Context) (object, error) {
			outcome, err := v.Wait(ctx, int(atLeast))
			return reportOfSubscribers(v.Step(), outcome), err
		})
	})
}

//export ferry_subscriber_new
func ferry_subscriber_new(handle C.ferry_agent, cName *C.const_char, tensors C.ferry_model, given *C.const_weights_options, out *C.ferry_task) C.ferry_status {
	return call(func() error {
		a, m, opts := lookUp[*agent](handle), lookUp[*model](tensors), options(given)
		name, config := text(cName, "name"), weights.SubscriberConfig{Discovery: a.discovery(opts), Mappable: opts.mappable != 0}
		if opts.second_copy != 0 {
			config.Spare = a.Alloc
		}
		return begin(out, func(context.Context) (object, error) {
			s, err := weights.NewSubscriber(a.Agent, name, m.Model, config)
			return &subscriber{s}, err
		})
	})
}

//export ferry_update
func ferry_update(handle C.ferry_subscriber, step C.int64_t, out *C.ferry_task) C.ferry_status {
	return call(func() error {
		s := lookUp[*subscriber](handle)
		update := s.Update
		if step != C.FERRY_NEWER {
			update = func(ctx context.Context) (weights.Result, error) { return s.UpdateTo(ctx, int64(step)) }
		}
		return begin(out, func(ctx context.Context) (object, error) {
			result, err := update(ctx)
			return &report{Result: result}, err
		})
	})
}

//export ferry_await_version
func ferry_await_version(handle C.ferry_subscriber, out *C.ferry_task) C.ferry_status {
	return call(func() error {
		s := lookUp[*subscriber](handle)
		return begin(out, func(ctx context.Context) (object, error) {
			step, err := s.Next(ctx)
			return &report{Result: weights.Result{Step: step}}, err
		})
	})
}

//export ferry_invalidate
func ferry_invalidate(handle C.ferry_subscriber) C.ferry_status {
	return call(func() error {
		lookUp[*subscriber](handle).Invalidate()
		return nil
	})
}
