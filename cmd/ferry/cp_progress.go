package main

import (
	"io"
	"os"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"

	"github.com/ferry-xfer/ferry/internal/cp"
)

// showProgress draws a bar if out is a terminal. Until it is stopped, lines
// written to notices go above it.
func showProgress(out *os.File, totals *cp.Totals) (notices io.Writer, stop func()) {
	width, height, err := term.GetSize(int(out.Fd()))
	if err != nil {
		return out, func() {}
	}
	screen := io.Writer(out)
	if width == 0 || height == 0 {
		screen = io.MultiWriter(out) // hides a terminal that does not know its size, where mpb would draw nothing
	}
	progress := mpb.New(mpb.WithOutput(screen), mpb.ForceTTY(), mpb.WithAutoRefresh())
	bar := progress.AddBar(-1, // the total grows as the listing goes on
		mpb.PrependDecorators(decor.Percentage(decor.WCSyncSpace)),
		mpb.AppendDecorators(
			decor.Counters(decor.SizeB1000(0), "% .1f of % .1f", decor.WCSyncSpaceR),
			decor.AverageETA(decor.ET_STYLE_GO),
		))
	update := func() {
		bar.SetTotal(totals.Listed.Load(), false)
		bar.SetCurrent(totals.Moved.Load() + totals.Omitted.Load())
	}
	stopped := make(chan struct{})
	go func() {
		for ticks := time.Tick(100 * time.Millisecond); ; {
			select {
			case <-ticks:
				update()
			case <-stopped:
				update()
				bar.Abort(false) // which leaves it as far as it got
				return
			}
		}
	}()
	return progress, func() {
		close(stopped)
		progress.Wait()
	}
}
