package main

// #include "exports.h"
import "C"

import (
	"context"
	"slices"
	"unsafe"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/weights"
	"github.com/ferry-xfer/ferry/weights/safetensors"
)

type model struct {
	weights.Model
	files *safetensors.Checkpoint // or nil
}

func (*model) typeName() string { return "model" }

func (m *model) Close() error {
	if m.files == nil {
		return nil
	}
	return m.files.Close()
}

func filesOf(handle C.ferry_model) *safetensors.Checkpoint {
	files := lookUp[*model](handle).files
	if files == nil {
		refuse(errInvalid, "the model is not one of safetensors files")
	}
	return files
}

//export ferry_model_new
func ferry_model_new(first *C.const_shard, count C.int64_t, out *C.ferry_model) C.ferry_status {
	return call(func() error {
		nonNull(out, "model")
		m, buffers := new(model), make(map[*ferry.Region]int)
		for _, given := range array(first, count, "shards") {
			r := lookUp[*region](given.region).Region
			if _, known := buffers[r]; !known {
				buffers[r], m.Buffers = len(m.Buffers), append(m.Buffers, r)
			}
			m.Shards = append(m.Shards, shardOf(given, buffers[r]))
		}
		return newHandle(out, m)
	})
}

func shardOf(given C.const_shard, buffer int) weights.Shard {
	perDimension := func(first *C.int64_t) []int64 {
		if first == nil {
			return nil
		}
		return slices.Clone(array((*int64)(unsafe.Pointer(first)), given.dimensions, "a shard's shape"))
	}
	array(given.shape, given.dimensions, "a shard's shape")
	return weights.Shard{
		Name: text(given.name, "a shard's name"), DType: weights.DType(text(given.dtype, "a shard's dtype")),
		Shape: perDimension(given.shape), Start: perDimension(given.start), Extent: perDimension(given.extent),
		Buffer: buffer, Offset: int64(given.offset), Strides: perDimension(given.strides),
	}
}

//export ferry_open_safetensors
func ferry_open_safetensors(handle C.ferry_agent, at *C.const_char, inMemory C.int32_t, given *C.const_bucket_options, out *C.ferry_task) C.ferry_status {
	return call(func() error {
		a, location, config, open := lookUp[*agent](handle), text(at, "location"), bucketConfig(given), safetensors.Open
		if inMemory != 0 {
			open = safetensors.Load
		}
		return begin(out, abandonable("open safetensors", func(ctx context.Context) (object, error) {
			files, err := open(ctx, a.Agent, location, config)
			if err != nil {
				return nil, err
			}
			return &model{files.Model(), files}, nil
		}))
	})
}

//export ferry_describe_files
func ferry_describe_files(handle C.ferry_model, out *C.ferry_report) C.ferry_status {
	return call(func() error { return newHandle(nonNull(out, "report"), reportOfTensors(filesOf(handle).Tensors())) })
}

//export ferry_load_files
func ferry_load_files(dst, src C.ferry_model, out *C.ferry_task) C.ferry_status {
	return call(func() error {
		into, files := lookUp[*model](dst), filesOf(src)
		return begin(out, func(ctx context.Context) (object, error) { return nil, files.Read(ctx, into.Model) })
	})
}
