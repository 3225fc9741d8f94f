package smilog

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// DateOrder says how to read a date such as 01/02/2025.
type DateOrder string

// The orders. The zero value leaves it to the log to show one.
const (
	DayFirst   DateOrder = "dmy"
	MonthFirst DateOrder = "mdy"
)

const (
	nativeLayout = "2006/01/02 15:04:05.000"
	clockPattern = `(\d{1,2}):(\d\d)(?::(\d\d)(?:[.,](\d{1,9}))?)?`
)

var (
	dateAndClock = regexp.MustCompile(`^(.{6,32}?)(?:,? +|T|_)` + clockPattern + ` ?([AaPp][Mm])? ?(Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?$`)
	numericDate  = regexp.MustCompile(`^(\d{1,4})([-/.]) ?(\d{1,2})[-/.] ?(\d{1,4})$`)
	plainNumber  = regexp.MustCompile(`^\d{5,19}(?:[.,]\d+)?$`)
	// shellDate is what date(1) prints: Fri Jun 13 00:27:52 UTC 2025.
	shellDate = regexp.MustCompile(`^[A-Za-z]{3} ([A-Za-z]{3}) +(\d{1,2}) (\S+(?: [AP]M)?) ([A-Z]{3,5}|[+-]\d{2,4}) (\d{4})$`)
	// lostDate is what a spreadsheet makes of a timestamp when left to itself: 27:52.2 or 1.75E+09.
	lostDate     = regexp.MustCompile(`^(?:\d\d?:\d\d(?::\d\d)?(?:[.,]\d+)?|\d[.,]\d+[Ee]\+\d+)$`)
	namedLayouts = []string{"2 Jan 2006", "2 January 2006", "2-Jan-2006", "2-Jan-06", "Jan 2 2006", "January 2 2006", "20060102"}
)

// timeReader reads a log's timestamps in order, which places local times in
// the hour that repeats when clocks go back.
type timeReader struct {
	zone     *time.Location
	order    DateOrder
	previous time.Time
	// local records that a timestamp carried no zone, and minutes that the last one had no seconds.
	local, minutes bool
}

func (r *timeReader) read(cell string) (time.Time, error) {
	t, err := r.parse(cell)
	if err != nil {
		return t, err
	}
	if t.Year() < 2000 || t.Year() > 2199 {
		return t, fmt.Errorf("timestamp %s is out of range", quote(cell))
	}
	r.previous = t
	return t.UTC().Truncate(time.Microsecond), nil
}

func (r *timeReader) parse(cell string) (time.Time, error) {
	r.minutes = false
	if wall, err := time.Parse(nativeLayout, cell); err == nil {
		return r.place(wall)
	}
	if plainNumber.MatchString(cell) {
		return r.parseNumber(cell)
	}
	if m := shellDate.FindStringSubmatch(cell); m != nil {
		if m[4] != "UTC" && m[4] != "GMT" && m[4][0] >= 'A' {
			m[4] = "" // an abbreviation such as CST names several zones
		}
		cell = strings.TrimSpace(strings.Join([]string{m[1], m[2], m[5], m[3], m[4]}, " "))
	}
	if m := dateAndClock.FindStringSubmatch(cell); m != nil {
		return r.parseParts(m)
	}
	if lostDate.MatchString(cell) {
		return time.Time{}, fmt.Errorf("timestamp %s has lost its date, as in a spreadsheet: import the original, or save the column as yyyy-mm-dd hh:mm:ss.000", quote(cell))
	}
	return time.Time{}, fmt.Errorf("%s is not a timestamp", quote(cell))
}

// parseNumber reads Unix time in any unit from seconds to nanoseconds, or a spreadsheet's count of days.
func (r *timeReader) parseNumber(cell string) (time.Time, error) {
	whole, fraction, _ := strings.Cut(strings.Replace(cell, ",", ".", 1), ".")
	switch len(whole) {
	case 5:
		days, _ := strconv.ParseFloat(whole+"."+fraction, 64)
		if fraction != "" {
			return r.place(time.UnixMilli(int64(math.Round((days - 25569) * 86400e3))).UTC())
		}
	case 10, 13, 16, 19:
		if nanos, err := strconv.ParseInt((whole + fraction + "000000000")[:19], 10, 64); err == nil {
			return time.Unix(0, nanos), nil
		}
	}
	return time.Time{}, fmt.Errorf("%s is not a timestamp", quote(cell))
}

// parseParts reads a match of dateAndClock.
func (r *timeReader) parseParts(m []string) (time.Time, error) {
	day, err := r.parseDate(m[1])
	if err != nil {
		return day, err
	}
	hour, minute, second := atoi(m[2]), atoi(m[3]), atoi(m[4])
	if hour > 23 || minute > 59 || second > 59 {
		return day, fmt.Errorf("%s is not a timestamp", quote(m[0]))
	}
	if half := strings.ToLower(m[6]); half == "am" {
		hour %= 12
	} else if half == "pm" {
		hour = hour%12 + 12
	}
	r.minutes = m[4] == ""
	wall := time.Date(day.Year(), day.Month(), day.Day(), hour, minute, second, atoi((m[5] + "000000000")[:9]), time.UTC)
	if m[7] == "" {
		return r.place(wall)
	}
	return wall.Add(-parseOffset(m[7])), nil
}

func (r *timeReader) parseDate(text string) (time.Time, error) {
	layouts, spelled := namedLayouts, strings.ReplaceAll(text, ",", "")
	if m := numericDate.FindStringSubmatch(text); m != nil {
		spelled = m[1] + "/" + m[3] + "/" + m[4]
		order := r.order
		if order == "" {
			order = orderShown(text)
		}
		switch {
		case len(m[1]) == 4:
			layouts = []string{"2006/1/2"}
		case order == DayFirst, atoi(m[1]) == atoi(m[3]):
			layouts = []string{"2/1/2006", "2/1/06"}
		case order == MonthFirst:
			layouts = []string{"1/2/2006", "1/2/06"}
		default:
			return time.Time{}, ambiguous("the date %s may start with the day or the month: say which with --date-order dmy or --date-order mdy", quote(text))
		}
	}
	for _, layout := range layouts {
		if day, err := time.Parse(layout, spelled); err == nil {
			return day, nil
		}
	}
	return time.Time{}, fmt.Errorf("%s is not a date", quote(text))
}

// orderShown returns the order that a date proves, if any. Dates with dots start with the day everywhere.
func orderShown(date string) DateOrder {
	m := numericDate.FindStringSubmatch(date)
	switch {
	case m == nil, len(m[1]) == 4:
		return ""
	case atoi(m[3]) > 12:
		return MonthFirst
	case atoi(m[1]) > 12, m[2] == ".":
		return DayFirst
	}
	return ""
}

// place finds the instant at which the zone's clocks showed wall, which is given in UTC.
func (r *timeReader) place(wall time.Time) (time.Time, error) {
	r.local = true
	early, earlyOK := r.withOffsetAt(wall, wall.Add(-24*time.Hour))
	late, lateOK := r.withOffsetAt(wall, wall.Add(24*time.Hour))
	switch {
	case !earlyOK && !lateOK:
		return wall, fmt.Errorf("clocks in %s never showed %s: check --timezone", r.zone, wall.Format(time.DateTime))
	case !earlyOK:
		return late, nil
	case !lateOK, early.Equal(late):
		return early, nil
	case r.previous.IsZero():
		return wall, ambiguous("clocks in %s showed %s twice: give the offset, as --timezone %s or --timezone %s",
			r.zone, wall.Format(time.DateTime), early.In(r.zone).Format("-07:00"), late.In(r.zone).Format("-07:00"))
	case early.Before(r.previous.Add(-time.Minute)):
		return late, nil
	}
	return early, nil
}

func (r *timeReader) withOffsetAt(wall, probe time.Time) (time.Time, bool) {
	_, offset := probe.In(r.zone).Zone()
	t := wall.Add(-time.Duration(offset) * time.Second)
	_, actual := t.In(r.zone).Zone()
	return t, actual == offset
}

var offsetPattern = regexp.MustCompile(`^[+-](?:0\d|1[0-4])(?::?[0-5]\d)?$`)

// ParseZone reads a zone's name, such as Europe/Berlin, or an offset such as +02:00.
func ParseZone(name string) (*time.Location, error) {
	if offsetPattern.MatchString(name) {
		return time.FixedZone(name, int(parseOffset(name).Seconds())), nil
	}
	if strings.EqualFold(name, "utc") {
		return time.UTC, nil
	}
	zone, err := time.LoadLocation(name)
	if err != nil {
		return nil, fmt.Errorf("unknown time zone %s: give a name such as Europe/Berlin or UTC, or an offset such as +02:00", quote(name))
	}
	return zone, nil
}

func parseOffset(text string) time.Duration {
	if text[0] != '+' && text[0] != '-' {
		return 0
	}
	digits := strings.ReplaceAll(text[1:], ":", "") + "00"
	offset := time.Duration(atoi(digits[:2]))*time.Hour + time.Duration(atoi(digits[2:4]))*time.Minute
	if text[0] == '-' {
		return -offset
	}
	return offset
}

// atoi reads digits that a pattern has matched; none at all is 0.
func atoi(digits string) int {
	n, _ := strconv.Atoi(digits)
	return n
}
