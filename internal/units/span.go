package units

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

var (
	spanPart  = regexp.MustCompile(`^\s*(\d+(?:\.\d*)?|\.\d+)\s*([a-z]+)`)
	spanUnits = map[string]time.Duration{
		"us": time.Microsecond, "ms": time.Millisecond, "s": time.Second, "sec": time.Second, "second": time.Second,
		"m": time.Minute, "min": time.Minute, "minute": time.Minute, "h": time.Hour, "hr": time.Hour, "hour": time.Hour,
		"d": day, "day": day, "w": 7 * day, "week": 7 * day, "y": 365 * day, "year": 365 * day,
	}
)

// ParseSpan reads 7d, 90m, 1h30m, 1.5h, 250ms or 2 weeks.
func ParseSpan(text string) (time.Duration, error) {
	rest := strings.ToLower(strings.TrimSpace(text))
	if rest == "0" {
		return 0, nil
	}
	total := 0.0
	for first := true; first || rest != ""; first = false {
		match := spanPart.FindStringSubmatch(rest)
		var unit time.Duration
		if match != nil {
			if unit = spanUnits[match[2]]; unit == 0 {
				unit = spanUnits[strings.TrimSuffix(match[2], "s")]
			}
		}
		if unit == 0 {
			return 0, fmt.Errorf("%.40q is no span of time: write it like 30s, 90m, 12h or 7d", text)
		}
		count, _ := strconv.ParseFloat(match[1], 64) // too large a number is infinite, and refused below
		total, rest = total+count*float64(unit), rest[len(match[0]):]
	}
	if total > float64(200*365*day) {
		return 0, fmt.Errorf("the span %.40q is over the limit of 200 years", text)
	}
	return time.Duration(math.Round(total)), nil
}

// FormatSpan writes a span in its two largest units: 3d4h, 1m30s, 250ms.
func FormatSpan(d time.Duration) string {
	if d < 0 {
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

// ParseTime reads a moment: now, a span before now such as 7d, or a date with an optional time, in now's zone unless it names one.
func ParseTime(text string, now time.Time) (time.Time, error) {
	text = strings.TrimSpace(text)
	if strings.EqualFold(text, "now") {
		return now, nil
	}
	if span, err := ParseSpan(strings.TrimSuffix(text, " ago")); err == nil {
		return now.Add(-span), nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05Z07", "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, strings.Replace(text, " ", "T", 1), now.Location()); err == nil {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("%.40q is no time: write a span before now such as 7d, or 2026-01-31, or 2026-01-31T08:00:00Z", text)
}

// Span is a flag that holds a time.Duration.
type Span time.Duration

// Set reads the flag.
func (s *Span) Set(text string) error {
	d, err := ParseSpan(text)
	*s = Span(d)
	return err
}

func (s *Span) String() string {
	if *s == 0 {
		return "0"
	}
	return FormatSpan(time.Duration(*s))
}

// Type names the flag's value in help.
func (*Span) Type() string { return "span" }

// Time is a flag that holds a time.Time.
type Time time.Time

// Set reads the flag.
func (m *Time) Set(text string) error {
	t, err := ParseTime(text, time.Now())
	*m = Time(t)
	return err
}

func (m *Time) String() string {
	if t := time.Time(*m); !t.IsZero() {
		return t.Format(time.RFC3339)
	}
	return ""
}

// Type names the flag's value in help.
func (*Time) Type() string { return "time" }
