package model

import (
	"cmp"
	"strings"
)

// state describes a recurrent layer as vLLM keeps it. element is the bytes in the model's own type, which a
// convolution's inputs always have.
func (s *section) state(element int64) State {
	switch {
	case s.has("linear_attn_config", "linear_num_heads"):
		return s.kimiDelta(element)
	case s.has("linear_num_value_heads"):
		return s.gatedDelta(element)
	case s.has("mamba_num_heads", "mamba_n_heads"), s.family == "mamba2":
		return s.mamba2(element)
	case s.has("mamba_d_state", "state_size"):
		return s.mamba(element)
	case s.has("conv_L_cache"):
		s.account("conv_dim", "conv_dim_out", "conv_use_xavier_init") // the width again
		inputs := (s.required("conv_L_cache") - 1) * element
		return State{"a short convolution", [4]Tensor{once(s.required(widthKeys...), inputs)}}
	case strings.HasPrefix(s.family, "minimax"):
		dim := s.headDim()
		return State{"lightning attention", [4]Tensor{once(s.required(headKeys...), dim*dim*element)}}
	}
	s.fail("some of its layers have a state, but it has no key that gives the size, such as linear_num_value_heads or mamba_d_state")
	return State{}
}

func once(heads, headBytes int64) Tensor { return Tensor{heads, headBytes, 1, Reach{State: true}} }

// recurrentElement returns the bytes in an element of the recurrent state.
func (s *section) recurrentElement(otherwise int64) int64 {
	key, value := s.take("mamba_ssm_cache_dtype", "mamba_ssm_dtype")
	name, _ := value.(string)
	if value != nil && name != "auto" && formats[name].bits < 16 {
		s.malformed(key, value, "float32, bfloat16 or float16")
	}
	return cmp.Or(formats[name].bits/8, otherwise)
}

func (s *section) kimiDelta(element int64) State {
	own := s.object("linear_attn_config").values
	s = s.with(map[string]any{
		"linear_num_heads": own["num_heads"], "linear_head_dim": own["head_dim"], "linear_conv_kernel_dim": own["short_conv_kernel_size"],
	})
	heads, dim := s.required("linear_num_heads"), s.required("linear_head_dim")
	inputs := once(heads, dim*(s.required("linear_conv_kernel_dim", "short_conv_kernel_size")-1)*element)
	s.account("layer_group_size") // layer_types has said the same
	return State{"Kimi Delta Attention", [4]Tensor{inputs, inputs, inputs, once(heads, dim*dim*s.recurrentElement(4))}}
}

func (s *section) gatedDelta(element int64) State {
	keyHeads, keyDim := s.required("linear_num_key_heads"), s.required("linear_key_head_dim")
	valueHeads, valueDim := s.required("linear_num_value_heads"), s.required("linear_value_head_dim")
	inputs := (s.required("linear_conv_kernel_dim") - 1) * element
	keys := once(keyHeads, keyDim*inputs) // and as much for queries
	return State{"Gated DeltaNet", [4]Tensor{keys, keys, once(valueHeads, valueDim*inputs), once(valueHeads, keyDim*valueDim*s.recurrentElement(element))}}
}

var (
	stateSizeKeys = []string{"mamba_d_state", "ssm_state_size", "state_size"}
	kernelKeys    = []string{"mamba_d_conv", "conv_kernel"}
)

func (s *section) mamba2(element int64) State {
	s.account("mamba_expand", "mamba_d_ssm") // they give heads x dim again
	dimKeys := []string{"mamba_head_dim", "mamba_d_head"}
	if s.family == "mamba2" {
		dimKeys = headDimKeys
	}
	heads, dim := s.required("mamba_num_heads", "mamba_n_heads", "num_heads"), s.required(dimKeys...)
	size, inputs := s.required(stateSizeKeys...), (s.required(kernelKeys...)-1)*element
	groups := once(s.required("mamba_n_groups", "n_groups"), size*inputs) // for B, and as much for C
	return State{"Mamba-2", [4]Tensor{once(heads, dim*inputs), groups, groups, once(heads, dim*size*s.recurrentElement(element))}}
}

func (s *section) mamba(element int64) State {
	var channels int64
	if s.has("mamba_expand") { // in a hybrid, whose intermediate_size is the MLP's
		channels = s.required("mamba_expand") * s.required(widthKeys...)
	} else {
		channels = s.required("intermediate_size")
	}
	inputs := (s.required(kernelKeys...) - 1) * element
	return State{"Mamba", [4]Tensor{once(channels, inputs), once(channels, s.required(stateSizeKeys...)*s.recurrentElement(element))}}
}
