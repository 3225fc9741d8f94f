package sheet

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"time"
)

// DateOrder says how to read a date such as 01/02/2025.
type DateOrder string

// These are the orders. The zero value leaves it to the log to show one.
const (
	DayFirst   DateOrder = "dmy"
	MonthFirst DateOrder = "mdy"
)

var (
	numericDatePattern = regexp.MustCompile(`^(\d{1,4})([-/.]) ?(\d{1,2})[-/.] ?(\d{1,4})$`)
	// otherDateLayouts are the forms of a date whose order is never in doubt, and that numericDatePattern does not match.
	otherDateLayouts = []string{
		"2 Jan 2006", "2 January 2006", "2-Jan-2006", "2-Jan-06", "Jan 2 2006", "January 2 2006", "20060102",
	}
)

// numericDate is a date of three numbers, as they were written.
type numericDate struct {
	first     string
	second    string
	third     string
	separator string
}

func splitNumericDate(text string) (numericDate, bool) {
	match := numericDatePattern.FindStringSubmatch(text)
	if match == nil {
		return numericDate{}, false
	}
	return numericDate{
		first:     match[1],
		separator: match[2],
		second:    match[3],
		third:     match[4],
	}, true
}

func (d numericDate) startsWithYear() bool { return len(d.first) == 4 }

// parseDate reads a date. The order may be "" where the date itself shows it.
func parseDate(text string, order DateOrder) (time.Time, error) {
	layouts := otherDateLayouts
	spelled := strings.ReplaceAll(text, ",", "")

	if date, ok := splitNumericDate(text); ok {
		spelled = date.first + "/" + date.second + "/" + date.third
		order = cmp.Or(order, date.orderShown())
		switch {
		case date.startsWithYear():
			layouts = []string{"2006/1/2"}
		case order == DayFirst, atoi(date.first) == atoi(date.second):
			layouts = []string{"2/1/2006", "2/1/06"}
		case order == MonthFirst:
			layouts = []string{"1/2/2006", "1/2/06"}
		default:
			return time.Time{}, Ambiguous("the date %s may start with the day or the month: "+
				"say which with --date-order dmy or --date-order mdy", Quote(text))
		}
	}

	for _, layout := range layouts {
		if day, err := time.Parse(layout, spelled); err == nil {
			return day, nil
		}
	}
	return time.Time{}, fmt.Errorf("%s is not a date", Quote(text))
}

// orderShown returns the order that the date proves, or "". Dates with dots start with the day everywhere.
func (d numericDate) orderShown() DateOrder {
	const lastMonth = 12
	switch {
	case d.startsWithYear():
		return ""
	case atoi(d.second) > lastMonth:
		return MonthFirst
	case atoi(d.first) > lastMonth, d.separator == ".":
		return DayFirst
	}
	return ""
}

// OrderShown returns the order that a timestamp or a date proves, or "".
func OrderShown(cell string) DateOrder {
	cell = weekday.ReplaceAllString(cell, "")
	if parts, ok := splitTimestamp(cell); ok {
		cell = strings.TrimSpace(parts.date)
	}
	if date, ok := splitNumericDate(cell); ok {
		return date.orderShown()
	}
	return ""
}
