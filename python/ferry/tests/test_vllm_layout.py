"""The arithmetic of vLLM's connectors, against addresses that are worked out one at a time."""

import random

import pytest

import ferry

np = pytest.importorskip("numpy")

from ferry.vllm._kv.layout import Layout, RemoteDescriptors  # noqa: E402

BASE = 1 << 40


def pool(chance):
    """Returns a number of blocks and vLLM's rows for them, in any of its layouts."""
    blocks, layers, pieces = chance.randint(2, 9), chance.randint(1, 4), chance.choice([1, 1, 2, 3])
    length = 12 * chance.randint(1, 3)
    padded = length + chance.choice([0, 0, 4])
    if chance.random() < 0.5:  # a block has a page of each layer in turn
        return blocks, [(BASE + layer * padded, length, 0, layers * padded, blocks * pieces) for layer in range(layers)]
    starts = [BASE + layer * blocks * pieces * padded for layer in range(layers)]
    chance.shuffle(starts)
    rows = [(start, length, 0, padded, blocks * pieces) for start in starts]
    if chance.random() < 0.5:  # Mamba's state lies over attention's pages, in two parts
        rows += [(start + at, 4, 0, pieces * padded, blocks) for start in starts for at in (0, pieces * padded - 4)]
    return blocks, rows


def addresses(row, piece):
    address, length, _, stride, _ = row
    return range(address + piece * stride, address + piece * stride + length)


def bytes_of_block(rows, blocks, block):
    return {
        address
        for row in rows
        for piece in range(block * row[4] // blocks, (block + 1) * row[4] // blocks)
        for address in addresses(row, piece)
    }


@pytest.mark.parametrize("seed", range(200))
def test_a_peer_finds_its_bytes_in_a_share_that_has_no_other_blocks(seed):
    chance = random.Random(seed)
    blocks, rows = pool(chance)
    chosen = chance.sample(range(blocks), chance.randint(1, blocks - 1))
    layout = Layout.of(np.array(rows, np.uint64), blocks)

    share = []  # the address of each of its bytes
    for page in layout.pages(chosen):
        array, block = layout.arrays[page // blocks], page % blocks
        share += range(array.address + block * array.stride, array.address + block * array.stride + array.page)
    for block in range(blocks):
        held = bytes_of_block(rows, blocks, block)
        assert held <= set(share) if block in chosen else held.isdisjoint(share)

    # The peer may want only some heads, and may have the first blocks already.
    parts = chance.choice([1, 1, 2, 4])
    part, skipped = chance.randrange(parts), chance.randrange(len(chosen))
    wanted = [(at + part * length // parts, length // parts, *rest) for at, length, *rest in rows]
    indices, expected, first = [], [], 0
    for row in wanted:
        pieces = row[4] // blocks
        for number in range(skipped, len(chosen)):
            for piece in range(pieces):
                indices.append(first + number * pieces + piece)
                expected += addresses(row, chosen[number] * pieces + piece)
        first += row[4]
    ranges = RemoteDescriptors(layout, np.array(wanted, np.uint64)).ranges(np.array(indices), len(share))
    assert [address for offset, size in ranges for address in share[offset : offset + size]] == expected


@pytest.mark.parametrize("length", [8, 4])
@pytest.mark.parametrize("index", [-1, 2, 9, 12, 25])
def test_a_block_that_is_not_in_the_share_is_refused(index, length):
    layout = Layout.of(np.array([(BASE, 8, 0, 8, 10), (BASE + 80, 8, 0, 8, 10)]), 10)
    descriptors = RemoteDescriptors(layout, np.array([(BASE, length, 0, 8, 10), (BASE + 80, length, 0, 8, 10)]))
    with pytest.raises(ferry.RangeError, match="not among the 2 that the peer shares"):
        descriptors.ranges(np.array([1, index]), 2 * 16)


@pytest.mark.parametrize("row", [(BASE - 8, 8, 0, 8, 10), (BASE + 4, 8, 0, 8, 10), (BASE, 8, 0, 16, 10)])
def test_descriptors_that_cross_blocks_are_refused(row):
    with pytest.raises(ferry.InvalidError, match="do not lie in its blocks"):
        RemoteDescriptors(Layout.of(np.array([(BASE, 8, 0, 8, 10)]), 10), np.array([row]))


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        ([(BASE, 8, 0, 8, 15)], "15 pages for 10 blocks"),
        ([(BASE, 9, 0, 8, 10)], "pages of 9 bytes are 8 bytes apart"),
        ([(BASE, 8, 0, 8, 10), (BASE + 16, 8, 0, 8, 10)], "pages of 24 bytes are 8 bytes apart"),
        ([(BASE, 8, 0, 8, 10), (BASE, 8, 0, 16, 10)], "strides of 8 and 16 bytes overlap"),
    ],
)
def test_a_pool_whose_blocks_overlap_is_refused(rows, reason):
    with pytest.raises(ferry.InvalidError, match=f"cannot be told from another's.*{reason}"):
        Layout.of(np.array(rows), 10)


@pytest.mark.parametrize("block", [-1, 10])
def test_a_block_outside_the_pool_is_not_shared(block):
    with pytest.raises(ferry.RangeError, match="outside the pool of 10"):
        Layout.of(np.array([(BASE, 8, 0, 8, 10), (BASE + 80, 8, 0, 8, 10)]), 10).pages([1, block])
