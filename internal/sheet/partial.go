package sheet

import (
	"fmt"
	"regexp"
	"strings"
	"time"
)

// This file reads timestamps that come in parts, or among other words.

// maxStepBack is how far a time of day may lie before the previous one on the same day, as when clocks go back.
const maxStepBack = 2 * time.Hour

// These are the pieces of embeddedTimestamp.
const (
	monthPattern    = `(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*`
	fullDatePattern = `\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{8}|\d{1,2}[ -]` + monthPattern + `[ -]\d{2,4}|` +
		monthPattern + ` +\d{1,2},? \d{4}`
	shellDatePattern = monthPattern + ` +\d{1,2} +` + clockPattern + zonePattern + ` +\d{4}`
)

var (
	clockAlone        = regexp.MustCompile(`^` + clockPattern + zonePattern + `$`)
	embeddedTimestamp = regexp.MustCompile(
		`\b(?:` + shellDatePattern + `|(?:` + fullDatePattern + `)(?:,? +|T|_)` + clockPattern + zonePattern + `)`)
)

// IsClock reports whether a cell is a time of day alone.
func IsClock(cell string) bool { return clockAlone.MatchString(cell) }

// IsDate reports whether a cell is a date alone, even if it can be read in two ways.
func IsDate(cell string) bool {
	_, err := parseDate(weekday.ReplaceAllString(cell, ""), "")
	return err == nil || IsAmbiguous(err)
}

// Join makes one timestamp of a date and a time of day, in either order. Of any other two cells it returns the first.
func Join(first, second string) string {
	date, clock := first, second
	if IsClock(first) {
		date, clock = second, first
	}

	// A program that has no type for a date alone writes its midnight.
	date = strings.TrimSuffix(strings.TrimSuffix(date, " 00:00:00"), "T00:00:00")
	if days := atoi(date); len(date) == serialDayDigits && days > 0 {
		date = time.Unix(0, 0).UTC().AddDate(0, 0, days-spreadsheetEpochDay).Format(time.DateOnly)
	}
	if IsClock(clock) && IsDate(date) {
		return date + " " + clock
	}
	return first
}

// FindTimestamp returns the first timestamp among a line's words, or "". A Unix time counts only as the whole line.
func FindTimestamp(text string) string {
	if IsNumericTime(text) && IsTimestamp(text) {
		return text
	}
	return strings.TrimSpace(embeddedTimestamp.FindString(text))
}

// ContinueFrom gives a date to the times of day that follow: that of the instant, and the next after each midnight.
func (r *TimeReader) ContinueFrom(instant time.Time) {
	local := instant.In(r.Zone)
	r.day = time.Date(local.Year(), local.Month(), local.Day(), 0, 0, 0, 0, time.UTC)
	r.previous = instant
}

// parseClock reads a time of day alone.
func (r *TimeReader) parseClock(cell string) (time.Time, error) {
	if r.day.IsZero() {
		return time.Time{}, fmt.Errorf("the time %s has no date: give the first row's, as in --start 2025-03-04", Quote(cell))
	}

	instant, err := r.parse(r.day.Format(time.DateOnly) + " " + cell)
	if err == nil && instant.Before(r.previous.Add(-maxStepBack)) {
		r.day = r.day.AddDate(0, 0, 1)
		return r.parse(r.day.Format(time.DateOnly) + " " + cell)
	}
	return instant, err
}
