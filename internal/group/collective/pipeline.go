package collective

// pipeline takes every segment through its stages, each of which starts when the one before is complete.
// Two segments take turns, so that one is streaming while the other's round trips go by.
func (t *Team) pipeline(segments, stages int, start func(l *lane, segment, stage int)) error {
	for first := 0; first < segments; first += len(t.lanes) {
		for stage := range stages {
			for i := range min(len(t.lanes), segments-first) {
				if err := t.lanes[i].wait(); err != nil {
					return err
				}
				start(&t.lanes[i], first+i, stage)
			}
		}
	}
	t.lanes[0].drain()
	return t.lanes[1].wait()
}

// relay is a pipeline in which a segment's arrival is acted on in the same turn as the next is asked for.
func (t *Team) relay(segments int, start, finish func(l *lane, segment int)) error {
	return t.pipeline(segments+len(t.lanes), 1, func(l *lane, segment, _ int) {
		if segment >= len(t.lanes) {
			finish(l, segment-len(t.lanes))
		}
		if segment < segments {
			start(l, segment)
		}
	})
}
