"""The tracing of a loader, against running the same loader on real tensors."""

import math

import pytest

# Each fills a parameter of 4 x 6 from a tensor of 8 x 12. Then come the elements that are read, and read in place.
LOADERS = {
    "a box": (lambda p, w: p.data.copy_(w.narrow(0, 4, 4).narrow(1, 3, 6)), 24, 24),
    "fused": (lambda p, w: (p[:1].copy_(w[7:, 6:]), p[1:].copy_(w.chunk(2, 1)[0][:3])), 24, 24),
    "experts": (lambda p, w: [p[i].copy_(w.view(4, 2, 12)[i, 1, :6]) for i in range(4)], 24, 24),
    "padded": (lambda p, w: (p[:3].copy_(w[:3, :6]), p[3:].fill_(0)), 18, 18),
    "cleared first": (lambda p, w: (p.zero_(), p[:3].copy_(w[:3, :6])), 18, 0),
    "edited after": (lambda p, w: (p.copy_(w[:4, :6]), p.copy_(-p.exp())), 24, 0),
    "transposed": (lambda p, w: p.copy_(w.t()[:4, 2:]), 24, 0),
    "into a transpose": (lambda p, w: p.t().copy_(w[2:, :4]), 24, 0),
    "interleaved": (lambda p, w: p.copy_(w[1::2, ::2]), 77, 0),
    "broadcast": (lambda p, w: p.copy_(w[5, :6]), 6, 0),
    "over the ends of rows": (lambda p, w: p.copy_(w.flatten()[5:29].view(4, 6)), 96, 0),
    "computed": (lambda p, w: p.copy_(w[:4, 6:].contiguous().double() * 2), 24, 0),
    "reinterpreted": (lambda p, w: p.copy_(w[:4, :6].view(w[:0].int().dtype)), 24, 0),
    "changing its source": (lambda p, w: p.copy_((w[0].mul_(2), w)[1][:4, :6]), 96, 0),
    "ignored": (lambda p, w: p.fill_(w.shape[0]), 0, 0),
}


@pytest.mark.parametrize("case", LOADERS)
def test_a_replay_on_the_parts_alone_loads_the_same(torch, case):
    from ferry.vllm.weights_trace import Recorder, replay

    (loader, read, in_place), whole = LOADERS[case], torch.rand(8, 12)
    published, twin = {"w": whole.to("meta")}, torch.empty(4, 6, device="meta")
    with Recorder(published) as recorder:
        for _, placeholder in recorder.placeholders():
            loader(twin, placeholder)
    trace, parameter, wanted = recorder.trace, torch.zeros(4, 6), torch.zeros(4, 6)
    values = {
        part: parameter.view(-1)[start : start + math.prod(part.extent)].view(part.extent)
        for part, start in trace.copies_to(twin)
    }
    assert sum(value.numel() for value in values.values()) == in_place
    values = {part: torch.empty(part.extent) for part in trace.needed()} | values
    assert sum(value.numel() for value in values.values()) == read

    def box(part):
        return whole[tuple(slice(start, start + n) for start, n in zip(part.start, part.extent, strict=True))]

    for part, value in values.items():
        value.copy_(box(part))
    for _, placeholder in replay(published, trace, values):
        loader(parameter, placeholder)
    loader(wanted, whole.clone())
    assert parameter.equal(wanted)
    assert all(value.equal(box(part)) for part, value in values.items()), "what is relayed has been changed"
