package collective

// pipeline takes every segment through its stages, each of which starts when
// the one before is complete. Two segments alternate, so that one streams
// during the other's round trips.
func (t *Team) pipeline(segments, stages int, start func(rs *requestSet, segment, stage int)) error {
	for first := 0; first < segments; first += len(t.sets) {
		for stage := range stages {
			for i := range min(len(t.sets), segments-first) {
				if err := t.sets[i].wait(); err != nil {
					return err
				}
				start(&t.sets[i], first+i, stage)
			}
		}
	}
	t.sets[0].drain()
	return t.sets[1].wait()
}

// relay is a pipeline that handles a segment's arrival in the same step as it
// asks for the next.
func (t *Team) relay(segments int, start, finish func(rs *requestSet, segment int)) error {
	return t.pipeline(segments+len(t.sets), 1, func(rs *requestSet, segment, _ int) {
		if segment >= len(t.sets) {
			finish(rs, segment-len(t.sets))
		}
		if segment < segments {
			start(rs, segment)
		}
	})
}
