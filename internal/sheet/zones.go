package sheet

import (
	"fmt"
	"regexp"
	"strings"
	"time"
)

// offsetPattern matches the offsets that a user may give: +02, +0200 or +02:00.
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
		return nil, fmt.Errorf("unknown time zone %s: "+
			"give a name such as Europe/Berlin or UTC, or an offset such as +02:00", Quote(name))
	}
	return zone, nil
}

// parseOffset reads an offset that a pattern has matched. It is 0 for Z, UTC and GMT.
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

// inZone finds the instant at which the zone's clocks showed wall, which is given as if it were UTC.
func (r *TimeReader) inZone(wall time.Time) (time.Time, error) {
	r.UsedZone = true

	// The offsets of the day before and the day after differ only when the clocks change.
	early, earlyOK := r.withOffsetAt(wall, wall.Add(-24*time.Hour))
	late, lateOK := r.withOffsetAt(wall, wall.Add(24*time.Hour))
	switch {
	case !earlyOK && !lateOK:
		return wall, fmt.Errorf("clocks in %s never showed %s: check --timezone", r.Zone, wall.Format(time.DateTime))
	case !earlyOK:
		return late, nil
	case !lateOK, early.Equal(late):
		return early, nil
	}

	// The clocks showed this time twice. It is the second time if the first would take the log backwards.
	if r.previous.IsZero() {
		return wall, Ambiguous("clocks in %s showed %s twice: give the offset, as --timezone %s or --timezone %s",
			r.Zone, wall.Format(time.DateTime), early.In(r.Zone).Format("-07:00"), late.In(r.Zone).Format("-07:00"))
	}
	if early.Before(r.previous.Add(-time.Minute)) {
		return late, nil
	}
	return early, nil
}

// withOffsetAt reads wall with the offset that the zone has at probe. It reports whether the zone has that same offset
// at the resulting instant.
func (r *TimeReader) withOffsetAt(wall, probe time.Time) (time.Time, bool) {
	_, offset := probe.In(r.Zone).Zone()
	instant := wall.Add(-time.Duration(offset) * time.Second)
	_, actual := instant.In(r.Zone).Zone()
	return instant, actual == offset
}
