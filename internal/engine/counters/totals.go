package counters

// Totals is what an agent has done so far, and what it holds now.
type Totals struct {
	Started Table[Key, Started]
	Served  Table[Key, Served]
	Peers   Table[string, Peers] // by path

	Regions, Shares       int
	Revocations, Expiries uint64
}

// Started counts the agent's own runs that have ended.
type Started struct {
	Succeeded   Transfers
	Failed      Errors
	FailedBytes uint64 // that landed before their runs failed
}

// Served counts the answers to peers' requests.
type Served struct {
	Bytes, RefusedBytes uint64
	Refused             Errors
}

// Peers counts those of one path.
type Peers struct {
	Live         int
	Left, Failed uint64 // lost with a goodbye, and without
	Fallbacks    uint64
}

// ExpectTransport adds a transport's entries at zero, since a rate misses the step by which a series appears.
func (t *Totals) ExpectTransport(path string) {
	for _, op := range []Operation{Read, Write, Notify} {
		t.Started.At(Key{path, op})
	}
	for _, op := range []Operation{Read, Write, Open} {
		t.Served.At(Key{path, op})
	}
	t.Peers.At(path)
}

// ExpectLocal is ExpectTransport for a path of copies with no peer.
func (t *Totals) ExpectLocal(path string) { t.Started.At(Key{path, Copy}) }

// A Table makes its entries on first use.
type Table[K comparable, V any] map[K]*V

// At returns the entry for key.
func (t *Table[K, V]) At(key K) *V {
	entry := (*t)[key]
	if entry == nil {
		if *t == nil {
			*t = make(Table[K, V])
		}
		entry = new(V)
		(*t)[key] = entry
	}
	return entry
}

func (t *Table[K, V]) clone() (clone Table[K, V]) {
	for key, entry := range *t {
		*clone.At(key) = *entry
	}
	return clone
}
