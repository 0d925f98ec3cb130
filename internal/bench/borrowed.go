package bench

// These are what package kvbench shares with the sweep.

// Fill writes the bytes that belong at offset off of a pool, in one edition of it.
func Fill(e uint64, buf []byte, off int) { Pattern(e).Fill(buf, off) }

// Matches reports whether buf holds what Fill would write.
func Matches(e uint64, buf []byte, off int) bool { return Pattern(e).Matches(buf, off) }

// Shuffle maps 0 to n-1 onto the same numbers, in an order that the seed picks.
func Shuffle(i, n int, seed uint64) int { return shuffle(i, n, seed) }
