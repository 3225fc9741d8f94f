package units

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	day     = 24 * time.Hour
	week    = 7 * day
	year    = 365 * day
	maxSpan = 200 * year
)

// spanPart captures the number and the unit at the start of a span, such as the 1h of 1h30m.
var spanPart = regexp.MustCompile(`^\s*(\d+(?:\.\d*)?|\.\d+)\s*([a-z]+)`)

// spanUnits are the units that ParseSpan reads. Each may also have a plural s.
var spanUnits = map[string]time.Duration{
	"us":     time.Microsecond,
	"ms":     time.Millisecond,
	"s":      time.Second,
	"sec":    time.Second,
	"second": time.Second,
	"m":      time.Minute,
	"min":    time.Minute,
	"minute": time.Minute,
	"h":      time.Hour,
	"hr":     time.Hour,
	"hour":   time.Hour,
	"d":      day,
	"day":    day,
	"w":      week,
	"week":   week,
	"y":      year,
	"year":   year,
}

// ParseSpan reads 7d, 90m, 1h30m, 1.5h, 250ms or 2 weeks.
func ParseSpan(text string) (time.Duration, error) {
	rest := strings.ToLower(strings.TrimSpace(text))
	if rest == "0" {
		return 0, nil
	}

	total := 0.0
	for {
		count, unit, after, ok := cutSpanPart(rest)
		if !ok {
			return 0, fmt.Errorf("%.40q is no span of time: write it like 30s, 90m, 12h or 7d", text)
		}
		total += count * float64(unit)
		if after == "" {
			break
		}
		rest = after
	}

	if total > float64(maxSpan) {
		return 0, fmt.Errorf("the span %.40q is over the limit of 200 years", text)
	}
	return time.Duration(math.Round(total)), nil
}

// cutSpanPart reads the number and the unit at the start of text, and returns what follows them.
func cutSpanPart(text string) (count float64, unit time.Duration, after string, ok bool) {
	match := spanPart.FindStringSubmatch(text)
	if match == nil {
		return 0, 0, "", false
	}

	unit, ok = spanUnits[match[2]]
	if !ok {
		unit, ok = spanUnits[strings.TrimSuffix(match[2], "s")]
	}
	count, _ = strconv.ParseFloat(match[1], 64) // Too large a number is infinite, which ParseSpan refuses.
	return count, unit, text[len(match[0]):], ok
}

// FormatSpan writes a span in its two largest units: 3d4h, 1m30s, 250ms.
func FormatSpan(d time.Duration) string {
	if d < 0 {
		// The most negative duration has no opposite, so the one next to it stands in.
		return "-" + FormatSpan(-max(d, -math.MaxInt64))
	}
	if d < 10*time.Second {
		return d.Round(time.Millisecond).String()
	}
	return twoLargestUnits(int64(d/time.Second), "")
}

// FormatSeconds writes a span as the console and top show it, rounded to a second and with a space between its two
// largest units: 45s, 3m 20s, 2d 4h. A negative span is 0s. It takes seconds because a sum over many GPUs can be too
// long for a time.Duration.
func FormatSeconds(seconds float64) string {
	return twoLargestUnits(int64(math.Round(max(0, seconds))), " ")
}

// printedUnits are the units in which a span is written, largest first.
var printedUnits = []struct {
	seconds int64
	name    string
}{
	{seconds: 24 * 60 * 60, name: "d"},
	{seconds: 60 * 60, name: "h"},
	{seconds: 60, name: "m"},
	{seconds: 1, name: "s"},
}

// twoLargestUnits writes a span in the largest unit that it fills, and then in the next one unless that part is zero.
func twoLargestUnits(seconds int64, separator string) string {
	for i, unit := range printedUnits[:len(printedUnits)-1] {
		if seconds < unit.seconds {
			continue
		}

		text := strconv.FormatInt(seconds/unit.seconds, 10) + unit.name
		next := printedUnits[i+1]
		if rest := seconds % unit.seconds / next.seconds; rest > 0 {
			text += separator + strconv.FormatInt(rest, 10) + next.name
		}
		return text
	}
	return strconv.FormatInt(seconds, 10) + "s"
}

// Span is a flag that holds a time.Duration.
type Span time.Duration

// Set reads the flag.
func (s *Span) Set(text string) error {
	d, err := ParseSpan(text)
	*s = Span(d)
	return err
}

// String writes the flag's value as a user would type it.
func (s *Span) String() string {
	if *s == 0 {
		return "0"
	}
	return FormatSpan(time.Duration(*s))
}

// Type names the flag's value in help.
func (*Span) Type() string { return "span" }
