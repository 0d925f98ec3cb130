package results

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
)

// A chart is laid out in percentages, so that the browser stretches its lines to any width and leaves its
// text at one size.
type chart struct {
	Title, Across string
	Note          string
	Series        []series
	XTicks        []tick
	YTicks        []tick
}

type series struct {
	Name   string
	Colour string // a class
	Stroke string // a class: "solid", "dashed" or "dotted"
	Points []point
}

type point struct {
	x, y float64
	// X and Y are from the top left corner.
	X, Y float64
	Tip  string
}

type tick struct {
	At    float64
	Label string
}

// Line returns the points for a polyline.
func (s series) Line() string {
	var line strings.Builder
	for _, p := range s.Points {
		fmt.Fprintf(&line, "%g,%g ", p.X, p.Y)
	}
	return line.String()
}

// An axis places values from 0 to 100.
type axis struct {
	low, high   float64
	logarithmic bool
	marks       []float64
}

func (a axis) place(value float64) float64 {
	fraction := (value - a.low) / (a.high - a.low)
	if a.logarithmic {
		fraction = math.Log(value/a.low) / math.Log(a.high/a.low)
	}
	return math.Round(fraction*1e4) / 100
}

const (
	markGap  = 21 // percent of the width, which keeps labels apart on a telephone
	maxSteps = 5  // up the side
)

// sizeAxis marks some of the sizes that were measured, no closer than their labels allow.
func sizeAxis(values []float64) axis {
	slices.Sort(values)
	a := axis{low: values[0], high: values[len(values)-1], logarithmic: true}
	margin := max(math.Pow(a.high/a.low, 0.04), 1.01)
	a.low, a.high = a.low/margin, a.high*margin
	for _, value := range values {
		if len(a.marks) == 0 || a.place(value)-a.place(a.marks[len(a.marks)-1]) >= markGap {
			a.marks = append(a.marks, value)
		}
	}
	return a
}

// linearAxis goes from zero, in round steps.
func linearAxis(values []float64) axis {
	highest := slices.Max(values)
	decade := math.Pow(10, math.Floor(math.Log10(highest/maxSteps)))
	steps := []float64{decade, 2 * decade, 5 * decade, 10 * decade, 20 * decade}
	step := steps[slices.IndexFunc(steps, func(step float64) bool { return step*maxSteps >= highest })]
	var a axis
	for i := range int(math.Ceil(highest/step)) + 1 {
		a.high = float64(i) * step
		a.marks = append(a.marks, a.high)
	}
	return a
}

// decadeAxis is logarithmic, unless the values are close enough to do without.
func decadeAxis(values []float64) axis {
	least, most := slices.Min(values), slices.Max(values)
	if most < 20*least {
		return linearAxis(values)
	}
	first, last := int(math.Floor(math.Log10(least))), int(math.Ceil(math.Log10(most)))
	a := axis{low: math.Pow10(first), high: math.Pow10(last), logarithmic: true}
	for power := first; power <= last; power++ {
		a.marks = append(a.marks, math.Pow10(power))
	}
	return a
}

// A measure is what goes up the side of a chart.
type measure struct {
	title       string
	axis        func([]float64) axis
	mark, exact func(float64) string
}

var (
	bandwidth = measure{"Bandwidth (GB/s)", linearAxis, roundText, func(gbps float64) string { return figureText(gbps) + " GB/s" }}
	latency   = measure{"Latency", decadeAxis, roundTimeText, timeText}
)

// newCharts returns one, or none if there is nothing to draw. It leaves out points at zero, which are absent figures.
func newCharts(up measure, across column, note string, all []series) []chart {
	c := chart{Title: up.title, Across: across.heading, Note: note}
	var xs, ys []float64
	for _, s := range all {
		s.Points = slices.DeleteFunc(s.Points, func(p point) bool { return p.x <= 0 || p.y <= 0 })
		if len(s.Points) > 0 {
			c.Series = append(c.Series, s)
		}
		for _, p := range s.Points {
			xs, ys = append(xs, p.x), append(ys, p.y)
		}
	}
	if len(c.Series) == 0 {
		return nil
	}
	x, y := sizeAxis(xs), up.axis(ys)
	for _, mark := range x.marks {
		c.XTicks = append(c.XTicks, tick{x.place(mark), across.format(mark)})
	}
	for _, mark := range y.marks {
		c.YTicks = append(c.YTicks, tick{100 - y.place(mark), up.mark(mark)})
	}
	for _, s := range c.Series {
		slices.SortStableFunc(s.Points, func(p, q point) int { return cmp.Compare(p.x, q.x) })
		for i := range s.Points {
			p := &s.Points[i]
			p.X, p.Y, p.Tip = x.place(p.x), 100-y.place(p.y), fmt.Sprintf("%s, %s: %s", s.Name, across.format(p.x), up.exact(p.y))
		}
	}
	return []chart{c}
}

// The picture, which cannot flow text as a page does, has its legend in a grid under the plot.
const legendColumns, legendWidth, legendHeight = 3, 225, 20

// LegendAt returns a transform for the legend's entry of a series.
func (chart) LegendAt(i int) string {
	return fmt.Sprintf("translate(%d %d)", i%legendColumns*legendWidth, i/legendColumns*legendHeight)
}

// Below adds the height of the legend to y.
func (c chart) Below(y int) int { return y + (len(c.Series)-1)/legendColumns*legendHeight }
