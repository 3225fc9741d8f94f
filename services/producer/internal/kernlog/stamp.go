package kernlog

import (
	"regexp"
	"time"
)

var (
	// kmsgStamp captures the microseconds since boot in a record of /dev/kmsg.
	kmsgStamp = regexp.MustCompile(`^\d+,\d+,(\d{1,15}),[^;]*;`)
	// uptimeStamp captures the seconds since boot, as dmesg prints them.
	uptimeStamp = regexp.MustCompile(`\[ *(\d{1,9}\.\d+)\]`)
)

// dateStamps lists the forms of a date: a pattern that finds it in a stamp, and the layouts that it may have.
var dateStamps = []struct {
	pattern *regexp.Regexp
	layouts []string
}{
	{
		pattern: regexp.MustCompile(`\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?`),
		layouts: []string{
			time.RFC3339,
			"2006-01-02T15:04:05Z0700",
			"2006-01-02T15:04:05",
			time.DateTime,
			"2006-01-02 15:04:05Z07:00",
		},
	},
	{
		pattern: regexp.MustCompile(`[A-Z][a-z]{2} +\d\d? \d\d:\d\d:\d\d(?:\.\d+)?(?: \d{4})?`),
		layouts: []string{"Jan _2 15:04:05 2006", time.Stamp},
	},
}

// maxDrift is how far a new line's time since boot may lag behind our clock before our clock is used instead.
const maxDrift = 10 * time.Second

// timeOf returns a line's time, and the part of its key that places it in time.
func (p *parser) timeOf(stamp string, now time.Time, backlog bool) (time.Time, string) {
	if date, text := parseDate(stamp, now); text != "" {
		return date, text
	}

	uptime := parseUptime(stamp)
	logged := p.boot.Add(uptime)
	key := p.bootID + " " + uptime.String()

	// The kernel's clock drifts, and stops during a suspend. A new fault must not look stale because of that.
	lagging := !backlog && now.Sub(logged) > maxDrift
	if p.boot.IsZero() || logged.After(now) || lagging {
		return now, key
	}
	return logged, key
}

// parseUptime returns the time since boot in a stamp, or 0 if it has none.
func parseUptime(stamp string) (uptime time.Duration) {
	if match := kmsgStamp.FindStringSubmatch(stamp); match != nil {
		uptime, _ = time.ParseDuration(match[1] + "us")
	} else if match := uptimeStamp.FindStringSubmatch(stamp); match != nil {
		uptime, _ = time.ParseDuration(match[1] + "s")
	}
	return uptime
}

// parseDate returns the date in a stamp and the text that it was read from, which is empty if there is no date.
func parseDate(stamp string, now time.Time) (time.Time, string) {
	for _, form := range dateStamps {
		text := form.pattern.FindString(stamp)
		for _, layout := range form.layouts {
			date, err := time.ParseInLocation(layout, text, now.Location())
			if err != nil {
				continue
			}

			if date.Year() == 0 {
				date = withYear(date, now)
			}
			if date.Unix() > 0 {
				return date, text
			}
		}
	}
	return time.Time{}, ""
}

// withYear completes a date in syslog's own form, which has no year. The date is in this year, unless that puts it
// more than a day ahead.
func withYear(date, now time.Time) time.Time {
	date = date.AddDate(now.Year(), 0, 0)
	if date.After(now.AddDate(0, 0, 1)) {
		return date.AddDate(-1, 0, 0)
	}
	return date
}
