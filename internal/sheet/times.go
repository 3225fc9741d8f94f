package sheet

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	// SMILayout is how nvidia-smi writes a timestamp.
	SMILayout = "2006/01/02 15:04:05.000"

	// A timestamp outside these years is taken for damage.
	firstYear = 2000
	lastYear  = 2199

	// spreadsheetEpochDay is 1 January 1970 in a spreadsheet's count of days.
	spreadsheetEpochDay = 25569
	serialDayDigits     = 5
	millisecondsPerDay  = 86400e3

	// zeroNanoseconds pads a fraction of a second to nine digits.
	zeroNanoseconds = "000000000"
	// unixNanosDigits is the length of a Unix time in nanoseconds.
	unixNanosDigits = 19
)

// These are the pieces of dateAndClock. Their groups are the fields of timestampParts.
const (
	datePattern  = `(.{6,32}?)(?:,? +|T|_)`
	clockPattern = `(\d{1,2}):(\d\d)(?::(\d\d)(?:[.,](\d{1,9}))?)? ?([AaPp][Mm])?`
	zonePattern  = ` ?([A-Z]{3,5}|Z|[+-]\d\d(?::?\d\d)?)?`
)

var (
	dateAndClock = regexp.MustCompile(`^` + datePattern + clockPattern + zonePattern + `$`)
	// plainNumber is a Unix time, or a spreadsheet's count of days.
	plainNumber = regexp.MustCompile(`^\d{5,19}(?:[.,]\d+)?$`)
	// shellDate is what date(1) prints after the weekday: Jun 13 00:27:52 UTC 2025. nvidia-smi's table has no zone in it.
	shellDate = regexp.MustCompile(`^([A-Za-z]{3} +\d{1,2}) +(\d+:.*?) +(\d{4})$`)
	weekday   = regexp.MustCompile(`^(?i:mon|tue|wed|thu|fri|sat|sun)[A-Za-z]*,? +`)
	// lostDate is what a spreadsheet makes of a timestamp when left to itself: 27:52.2 or 1.75E+09.
	lostDate = regexp.MustCompile(`^(?:\d\d?:\d\d(?::\d\d)?(?:[.,]\d+)?|\d[.,]\d+[Ee]\+\d+)$`)
)

// TimeReader reads a file's timestamps. It must be given them in order, since the previous one settles a local time
// in the hour that repeats when clocks go back.
type TimeReader struct {
	// Zone is that of timestamps that carry none.
	Zone     *time.Location
	Order    DateOrder
	previous time.Time
	// day is the date of a time of day that stands alone. It is zero until ContinueFrom is called.
	day time.Time
	// UsedZone is set once a timestamp has carried no zone of its own.
	UsedZone bool
	// LackedSeconds says that the latest timestamp had no seconds.
	LackedSeconds bool
}

// Read returns a cell's time in UTC, in whole microseconds.
func (r *TimeReader) Read(cell string) (time.Time, error) {
	instant, err := r.parse(cell)
	if err != nil {
		return instant, err
	}
	if CheckYear(instant) != nil {
		return instant, fmt.Errorf("timestamp %s is out of range", Quote(cell))
	}

	r.previous = instant
	return instant.UTC().Truncate(time.Microsecond), nil
}

// CheckYear refuses a time that no file can hold.
func CheckYear(instant time.Time) error {
	if instant.Year() < firstYear || instant.Year() > lastYear {
		return fmt.Errorf("the year %d is out of range", instant.Year())
	}
	return nil
}

// parse tries each form of a timestamp in turn.
func (r *TimeReader) parse(cell string) (time.Time, error) {
	r.LackedSeconds = false
	if wall, err := time.Parse(SMILayout, cell); err == nil {
		return r.inZone(wall)
	}
	if plainNumber.MatchString(cell) && len(cell) != len("20060102") {
		return r.parseNumber(cell)
	}

	if IsClock(cell) {
		return r.parseClock(cell)
	}

	cell = shellDate.ReplaceAllString(weekday.ReplaceAllString(cell, ""), "$1 $3 $2")
	if parts, ok := splitTimestamp(cell); ok {
		return r.parseParts(parts)
	}

	if lostDate.MatchString(cell) {
		return time.Time{}, fmt.Errorf("timestamp %s has lost its date, as in a spreadsheet: "+TimestampAdvice, Quote(cell))
	}
	if IsDate(cell) {
		return time.Time{}, fmt.Errorf("the date %s has no time of day: give --start and --cadence", Quote(cell))
	}
	return time.Time{}, notTimestamp(cell)
}

func notTimestamp(cell string) error { return fmt.Errorf("%s is not a timestamp", Quote(cell)) }

// parseNumber reads Unix time in any unit from seconds to nanoseconds, or a spreadsheet's count of days.
func (r *TimeReader) parseNumber(cell string) (time.Time, error) {
	whole, fraction, _ := strings.Cut(strings.Replace(cell, ",", ".", 1), ".")

	switch len(whole) {
	case serialDayDigits: // Days, of which the fraction is the time of day.
		if fraction != "" {
			days, _ := strconv.ParseFloat(whole+"."+fraction, 64) // plainNumber admits only numbers.
			milliseconds := math.Round((days - spreadsheetEpochDay) * millisecondsPerDay)
			return r.inZone(time.UnixMilli(int64(milliseconds)).UTC())
		}

	case 10, 13, 16, 19: // Seconds, milliseconds, microseconds and nanoseconds.
		digits := (whole + fraction + zeroNanoseconds)[:unixNanosDigits]
		if nanoseconds, err := strconv.ParseInt(digits, 10, 64); err == nil {
			return time.Unix(0, nanoseconds), nil
		}
	}
	return time.Time{}, notTimestamp(cell)
}

// timestampParts is a date and a time of day, as they were written. A part that was left out is "".
type timestampParts struct {
	text     string
	date     string
	hour     string
	minute   string
	second   string
	fraction string
	amOrPM   string
	zone     string
}

func splitTimestamp(cell string) (timestampParts, bool) {
	match := dateAndClock.FindStringSubmatch(cell)
	if match == nil {
		return timestampParts{}, false
	}

	return timestampParts{
		text:     match[0],
		date:     match[1],
		hour:     match[2],
		minute:   match[3],
		second:   match[4],
		fraction: match[5],
		amOrPM:   match[6],
		zone:     match[7],
	}, true
}

func (r *TimeReader) parseParts(parts timestampParts) (time.Time, error) {
	day, err := parseDate(parts.date, r.Order)
	if err != nil {
		return day, err
	}

	hour := atoi(parts.hour)
	minute := atoi(parts.minute)
	second := atoi(parts.second)
	nanosecond := atoi((parts.fraction + zeroNanoseconds)[:len(zeroNanoseconds)])
	if hour > 23 || minute > 59 || second > 59 {
		return day, notTimestamp(parts.text)
	}
	switch strings.ToLower(parts.amOrPM) {
	case "am":
		hour %= 12
	case "pm":
		hour = hour%12 + 12
	}
	r.LackedSeconds = parts.second == ""

	wall := time.Date(day.Year(), day.Month(), day.Day(), hour, minute, second, nanosecond, time.UTC)

	// An abbreviation such as CST names several zones, so the file's zone is used in its place.
	isAbbreviation := parts.zone >= "A" && !slices.Contains([]string{"Z", "UTC", "GMT"}, parts.zone)
	if parts.zone == "" || isAbbreviation {
		return r.inZone(wall)
	}
	return wall.Add(-parseOffset(parts.zone)), nil
}

// atoi reads digits that a pattern has matched. It returns 0 for "".
func atoi(digits string) int {
	n, _ := strconv.Atoi(digits)
	return n
}

// IsTimestamp reports whether a cell holds a date and a time, even if they can be read in two ways.
func IsTimestamp(cell string) bool {
	reader := TimeReader{Zone: time.UTC}
	_, err := reader.Read(cell)
	return err == nil || IsAmbiguous(err)
}

// IsNumericTime reports whether a cell is written as a Unix time or a spreadsheet's count of days is.
func IsNumericTime(cell string) bool { return plainNumber.MatchString(cell) }
