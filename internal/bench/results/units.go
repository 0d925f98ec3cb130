package results

import (
	"math"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// figureText has three significant digits, or all those before the point.
func figureText(value float64) string {
	if value == 0 {
		return "0"
	}
	decimals := 2 - int(math.Floor(math.Log10(math.Abs(value))))
	return strconv.FormatFloat(value, 'f', min(max(decimals, 0), 9), 64)
}

// roundText is figureText without the zeros at its end.
func roundText(value float64) string {
	text := figureText(value)
	if strings.Contains(text, ".") {
		text = strings.TrimSuffix(strings.TrimRight(text, "0"), ".")
	}
	return text
}

func countText(value float64) string { return humanize.Comma(int64(value)) }
func ratioText(value float64) string { return figureText(value) + "×" }

// BytesText is a size to three digits, such as "4 KiB".
func BytesText(bytes float64) string {
	return scaled(bytes, 1024, roundText, "B", "KiB", "MiB", "GiB", "TiB")
}

func timeText(microseconds float64) string {
	return scaled(microseconds*1e3, 1000, figureText, "ns", "µs", "ms", "s")
}

func roundTimeText(microseconds float64) string {
	if microseconds == 0 {
		return "0"
	}
	return scaled(microseconds*1e3, 1000, roundText, "ns", "µs", "ms", "s")
}

func scaled(value, step float64, digits func(float64) string, units ...string) string {
	for len(units) > 1 && value >= step-0.5 {
		value, units = value/step, units[1:]
	}
	return digits(value) + " " + units[0]
}
